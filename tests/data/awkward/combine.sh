#!/usr/bin/env bash
# combine.sh AWKWARD_DIR OUT_DIR: further faults, and several at once, made from make.sh's plain.mp4.
# Files in ok/ must read as plain.mp4 does, and files in partial/ too, but for being reported as damaged.
set -euo pipefail

awkward=$(realpath "$1")
mkdir -p "$2"/{ok,partial}
out=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

ff() { ffmpeg -nostdin -v error -y -filter_threads 1 "$@"; }
h264=(-c:v libx264 -preset veryfast -g 25 -bf 2 -pix_fmt yuv420p -threads 1)
antiphase='pan=stereo|c0=c0|c1=-1*c0'
gap="aselect='not(between(t,0.5,2))'"
ff -i "$awkward/plain.mp4" -c:v rawvideo -c:a pcm_s16le base.nut

# spliced FILE CLOCK_1 CLOCK_2 OPTIONS_1 OPTIONS_2: two MPEG-TS parts joined at 1.28 s.
spliced() {
  ff -i base.nut -t 1.28 "${h264[@]}" -c:a ac3 -output_ts_offset "$2" $4 first.ts
  ff -i base.nut -ss 1.28 "${h264[@]}" -c:a ac3 -output_ts_offset "$3" $5 second.ts
  cat first.ts second.ts >"$out/$1"
}

# turned FILE DEGREES FILTER OPTIONS...: stored through FILTER, and upright only after the display matrix.
turned() {
  ff -i base.nut -vf "$3" "${h264[@]}" "${@:4}" stored.mp4
  ff -display_rotation "$2" -i stored.mp4 -c copy "$out/$1" 2>/dev/null ||
    ff -i stored.mp4 -c copy -metadata:s:v rotate="$2" "$out/$1"
}

# scratch FILE: overwrites 600 bytes of the second key frame.
scratch() {
  local at
  at=$(ffprobe -v error -select_streams v -show_entries packet=pos,flags -of default=nw=1:nk=1 "$1" | paste - - |
    awk '/K/ && ++n == 2 { print $1 }')
  head -c 600 /dev/zero | tr '\0' U | dd of="$1" bs=1 seek=$((at + 900)) conv=notrunc status=none
}

flagged='-mpegts_flags initial_discontinuity'
spliced ok/leap_forward.ts 10 5000 '' ''
spliced ok/announced_step_forward.ts 10 14 "$flagged" "$flagged"
spliced ok/plain_concatenation.ts 0 0 '' ''
spliced ok/reset_with_new_size_and_layout.ts 500 2 '-bf 0 -ac 6' "-s 640x480 -ar 44100 -af $antiphase"
spliced ok/reset_inside_a_gap_in_sound.ts 30 1 '-af atrim=end=0.5' '-af atrim=start=2'
spliced ok/sound_starts_after_reset.ts 30 1 '-af atrim=end=0' '-af atrim=start=1.6'
spliced ok/wrap_then_reset.ts 95441.8 70 '' ''
spliced ok/new_stream_ids.ts 10 3 '' '-streamid 0:0x200 -streamid 1:0x201 -mpegts_pmt_start_pid 0x300'
spliced ok/new_codecs.ts 10 11.28 '-c:v mpeg2video -q:v 3 -c:a mp2' '-mpegts_start_pid 0x200'
spliced ok/new_codecs_same_ids.ts 10 11.28 '-c:v mpeg2video -q:v 3 -c:a mp2' ''
spliced ok/new_sound_codec.ts 10 11.28 '-c:a mp2' '-c:a aac'
spliced ok/new_sound_id.ts 10 11.28 '-c:a mp2' '-streamid 1:0x201'
spliced ok/new_pixel_shape_and_depth.ts 10 11.28 '' '-vf scale=240:240,setsar=4/3 -pix_fmt yuv422p10le'
spliced ok/new_frame_rate.ts 10 0 '-r 12.5' '-r 50'
ff -i base.nut -t 1.28 -c:v mpeg2video -q:v 3 -bf 2 -c:a ac3 -f vob first.mpg
ff -i base.nut -ss 1.28 -c:v mpeg2video -q:v 3 -bf 2 -c:a ac3 -f vob second.mpg
cat first.mpg second.mpg >"$out/ok/joined_program_streams.mpg"

turned ok/rotated_180_late_sound.mp4 180 hflip,vflip -af atrim=start=1.5
turned ok/rotated_270_anamorphic_variable_rate.mp4 270 \
  "select='gte(t,2)+not(mod(n,5))',transpose=cclock,scale=160:320,setsar=3/2" -fps_mode vfr
ff -i base.nut "${h264[@]}" -af "$antiphase,$gap" -c:a flac -output_ts_offset 100000 -live 1 "$out/ok/far_start_gap.mkv"
ff -i base.nut "${h264[@]}" -af "$gap" -c:a aac -output_ts_offset 95441 "$out/ok/wrap_inside_a_gap_in_sound.ts"
ff -i base.nut "${h264[@]}" -af 'pan=5.1|FC=c0' -c:a ac3 "$out/ok/voice_in_centre_only.mkv"
ff -i base.nut "${h264[@]}" -c:a mp3 "$out/ok/reordered_frames.avi"
ff -i base.nut "${h264[@]}" -c:a aac -movflags frag_keyframe+delay_moov "$out/ok/fragmented.mp4"
ff -i base.nut -c:v png -c:a pcm_u8 "$out/ok/rgb_frames.mov"
ff -i base.nut -vf zscale=min=170m:pin=709:tin=709:m=2020_ncl:p=2020:t=arib-std-b67:npl=203,format=yuv420p10le \
  "${h264[@]}" -pix_fmt yuv420p10le -colorspace bt2020nc -color_primaries bt2020 -color_trc arib-std-b67 "$out/ok/hlg.mkv"
ff -i base.nut -f lavfi -i smptebars=d=4 -f lavfi -i sine=d=4 -map 1 -map 2 -map 0 "${h264[@]}" -c:a aac \
  -disposition:0 0 -disposition:1 comment -disposition:2 default -disposition:3 default "$out/ok/default_tracks_last.mkv"
cp "$awkward/timestamp_wrap.ts" "$out/ok/wrong_extension.mp4"

spliced partial/reset_and_scratch.ts 30 1 '-g 10' ''
scratch "$out/partial/reset_and_scratch.ts"
ff -i base.nut -s 1280x960 -aspect 4:3 "${h264[@]}" -preset ultrafast -g 10 "$out/partial/large_and_scratched.mp4"
scratch "$out/partial/large_and_scratched.mp4"
ff -i base.nut -c:v libx265 -preset ultrafast -x265-params log-level=error:pools=none:keyint=25:bframes=0 \
  -bsf:v "noise=amount='3*between(n,20,24)'" "$out/partial/noisy_hevc.mkv"
ff -i base.nut "${h264[@]}" -c:a aac -bsf:a "noise=amount='2*between(n,20,30)'" "$out/partial/noisy_sound.mkv"
