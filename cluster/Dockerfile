# From the repository's root: docker build -f cluster/Dockerfile -t adscope .
# CUDA's libraries are included and the driver comes from the host. --build-arg CUDA=0 leaves them out.
FROM rust:1.100-bookworm AS build
ARG CUDA=1
WORKDIR /source
COPY . .
RUN CUDA=$CUDA make install PREFIX=/opt/adscope

FROM debian:bookworm-slim
COPY --from=build /opt/adscope /opt/adscope
RUN apt-get update \
    && xargs -a /opt/adscope/share/adscope/debian-packages.txt apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 adscope
ENV PATH=/opt/adscope/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
USER 1000
WORKDIR /home/adscope
ENTRYPOINT ["adscope"]
