// Tracks on a shared time axis. Only spans in the viewport are rendered, so the DOM size does not grow with duration.
"use strict";

const MAX_ROWS_PER_TRACK = 6;
const DEFAULT_ROW_HEIGHT_PX = 24;
const TICK_STEPS_S = [0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200];

// Sets each span's `rowIndex` to the first row that is free at its start, or to the row that ends earliest if all
// rows are in use. `spans` are sorted by start. Returns the row count.
function assignRows(spans) {
  const rowEnds = [];
  for (const span of spans) {
    span.rowIndex = rowEnds.findIndex((end) => end <= span.start + 0.002);
    if (span.rowIndex < 0) {
      span.rowIndex = rowEnds.length < MAX_ROWS_PER_TRACK ? rowEnds.length : rowEnds.indexOf(Math.min(...rowEnds));
    }
    rowEnds[span.rowIndex] = Math.max(span.end, rowEnds[span.rowIndex] ?? 0);
  }
  return rowEnds.length;
}

// A track is {name, kind, spans, rowHeightPx}, and a span is {start, end, text, detail, jpeg}.
function createTimeline(duration, tracks, seekTo) {
  const trackViews = tracks.filter((track) => track.spans.length).map((track) => {
    const rowHeightPx = track.rowHeightPx ?? DEFAULT_ROW_HEIGHT_PX;
    const style = { height: `${assignRows(track.spans.sort((a, b) => a.start - b.start)) * rowHeightPx + 6}px` };
    const element = h("div.track", { style, "data-track": track.kind });
    return { ...track, rowHeightPx, element, title: h("div", { style }, track.name) };
  });
  const [ruler, playhead] = [h("div.ruler"), h("div.playhead")];
  const onclick = (event) =>
    seekTo(((event.clientX - content.getBoundingClientRect().left) / content.offsetWidth) * duration);
  const content = h("div.timeline-content", { onclick }, ruler, trackViews.map((view) => view.element), playhead);
  const viewport = h("div.viewport", { onscroll: renderViewport }, content);
  let [zoom, currentTime] = [1, 0];

  const toCssPercent = (seconds) => `${(100 * seconds) / duration}%`;

  function renderSpan(span, rowHeightPx) {
    const style = { left: toCssPercent(span.start), width: toCssPercent(Math.min(span.end, duration) - span.start),
      top: `${span.rowIndex * rowHeightPx + 4}px`, height: `${rowHeightPx - 2}px` };
    if (span.jpeg) style.backgroundImage = `url("${toJpegUrl(span.jpeg)}")`;
    const title = [formatTimeRange(span), span.text, span.detail].filter(Boolean).join("\n");
    const onclick = (event) => { event.stopPropagation(); seekTo(span.start); };
    return h("button.span", { type: "button", style, title, onclick },
      h("span", span.text), span.detail && h("small", span.detail));
  }

  function renderViewport() {
    const pxPerSecond = content.offsetWidth / duration;
    if (!pxPerSecond) return;
    const startTime = viewport.scrollLeft / pxPerSecond;
    const endTime = startTime + viewport.clientWidth / pxPerSecond;
    const tickStep = TICK_STEPS_S.find((step) => step * pxPerSecond >= 70) ?? 86400;
    const ticks = [];
    for (let time = Math.floor(startTime / tickStep) * tickStep; time < endTime; time += tickStep) {
      ticks.push(h("span", { style: { left: toCssPercent(time) } }, formatTimestamp(time, tickStep < 1 ? 1 : 0)));
    }
    setChildren(ruler, ticks);
    for (const { spans, element, rowHeightPx } of trackViews) {
      const rowEnds = [];
      setChildren(element, spans.map((span) => {
        // Skips spans outside the viewport, and those that extend their row by less than 2 px at this zoom.
        if (span.end < startTime || span.start > endTime) return null;
        if ((span.end - rowEnds[span.rowIndex]) * pxPerSecond < 2) return null;
        rowEnds[span.rowIndex] = span.end;
        return renderSpan(span, rowHeightPx);
      }));
    }
  }

  function setZoom(requestedZoom) {
    zoom = Math.max(1, Math.min(requestedZoom, duration / 4, 10000));
    content.style.width = `${100 * zoom}%`;
    viewport.scrollLeft = (currentTime / duration) * content.offsetWidth - viewport.clientWidth / 2;
    renderViewport();
  }

  function movePlayhead(time) {
    currentTime = time;
    playhead.style.left = toCssPercent(Math.min(time, duration));
    const offset = playhead.offsetLeft - viewport.scrollLeft;
    if (offset < 0 || offset > viewport.clientWidth) viewport.scrollLeft = playhead.offsetLeft - viewport.clientWidth / 5;
  }

  new ResizeObserver(renderViewport).observe(viewport);
  const renderZoomButton = (text, title, factor) =>
    h("button", { type: "button", title, onclick: () => setZoom(zoom * factor) }, text);
  const zoomControls = h("span.zoom",
    renderZoomButton("−", "Zoom out", 0.5), renderZoomButton("+", "Zoom in", 2), renderZoomButton("Fit", "Zoom to fit", 0));
  const element = renderCard("Timeline", ["Click to seek", zoomControls],
    h("div.timeline", h("div.track-titles", trackViews.map((view) => view.title)), viewport));
  return { element, movePlayhead };
}
