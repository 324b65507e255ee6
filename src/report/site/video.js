// The page of one video: player, scene list and timeline. Clicking a row or a span seeks the player.
"use strict";

async function renderVideoPage({ id, t: initialTime }) {
  const summary = getData("summary");
  await loadDataFile("videos");
  const { ids, statuses, seconds } = getData("videos");
  const videoIndex = ids.indexOf(id);
  if (videoIndex < 0) return [renderHeading("Video not found", id)];
  await loadDataFile(`tracks-${summary.trackShards.findLastIndex((firstIndex) => firstIndex <= videoIndex)}`);
  const [record, duration] = [getData("record", videoIndex), seconds[videoIndex]];
  const getRows = (kind) => getData(kind, videoIndex) ?? [];
  const header = [
    h("div.heading", h("h1", id), h("p.muted.properties", record.facts.map((property) => h("span", property)))),
    record.error && h("p.notice", renderBadge(statuses[videoIndex]), record.error),
  ].filter(Boolean);
  if (!(duration > 0)) return header;

  const tagsByScene = Map.groupBy(getRows("tags"), ([sceneIndex]) => sceneIndex);
  const scenes = getRows("scenes")
    .map(([start, end, sceneIndex]) => ({ start, end, sceneIndex, tags: tagsByScene.get(sceneIndex) ?? [] }));
  const toSceneSpan = ({ start, end, tags }) => {
    const labelNames = tags.map(([, labelIndex]) => summary.labels[labelIndex].name);
    return { start, end, text: labelNames[0], detail: labelNames.slice(1).join(", ") };
  };
  const getSpans = (kind) => getRows(kind).map(([start, end, text, detail]) => ({ start, end, text, detail }));
  const thumbnails = buildThumbnailSpans(getRows("thumbnails"), getRows("cuts"), duration);
  const findThumbnail = (time) => (thumbnails.findLast((span) => span.start <= time + 0.002) ?? thumbnails[0])?.jpeg;

  const player = createPlayer(record.source, findThumbnail, highlightTime);
  const timeline = createTimeline(duration, [
    { name: "Shots", kind: "thumbnails", spans: thumbnails, rowHeightPx: 56 },
    { name: "Scenes", kind: "scenes", spans: scenes.map(toSceneSpan), rowHeightPx: 42 },
    { name: "Ground truth", kind: "truth", spans: getSpans("truth"), rowHeightPx: 42 },
    { name: "On screen", kind: "ocr", spans: getSpans("ocr") },
    { name: "Speech", kind: "speech", spans: getSpans("speech") },
    { name: "Breaks", kind: "breaks", spans: getSpans("breaks") },
    { name: "Adverts", kind: "adverts", spans: getSpans("adverts") },
    { name: "Airings", kind: "airings", spans: getSpans("airings") },
  ], player.seekTo);

  const listRows = [];
  function renderList(title, items, renderItem) {
    const element = h("div");
    const renderRow = (item) => {
      const button = h("button.row", { type: "button", onclick: () => player.seekTo(item.start) }, renderItem(item));
      listRows.push([item, button]);
      return button;
    };
    const showMoreButton = appendInBatches(element, items, renderRow, 200);
    return renderCard(title, formatNumber(items.length),
      items.length ? h("div.list", element, showMoreButton) : renderEmptyState("None detected."));
  }
  function highlightTime(time) {
    timeline.movePlayhead(time);
    for (const [{ start, end }, row] of listRows) row.classList.toggle("current", start <= time && time < end);
  }

  const renderScene = (scene) => [
    thumbnails.length > 0 && h("img", { src: toJpegUrl(findThumbnail((scene.start + scene.end) / 2)), alt: "" }),
    h("div", h("div", h("strong", `Scene ${scene.sceneIndex}`), h("time", formatTimeRange(scene))),
      h("div.chips", scene.tags.map(([, labelIndex, score]) => renderTagChip(labelIndex, score)))),
  ];
  const renderTextLine = ({ start, text }) => [h("time", formatTimestamp(start, 1)), h("span", { dir: "auto" }, text)];
  const content = [
    header,
    h("div.player-layout", player.element, renderList("Scenes", scenes, renderScene)),
    timeline.element,
    h("div.columns",
      renderList("On-screen text", getSpans("ocr"), renderTextLine),
      renderList("Speech", getSpans("speech"), renderTextLine)),
  ];
  if (initialTime > 0) player.seekTo(Number(initialTime));
  else highlightTime(0);
  return content;
}

// Each span runs from the start of its thumbnail's shot to the start of the next thumbnail's shot.
function buildThumbnailSpans(thumbnails, cutTimes, duration) {
  let shotIndex = 0;
  const startTimes = thumbnails.map(([time], index) => {
    while (cutTimes[shotIndex + 1] <= time) shotIndex += 1;
    return index ? cutTimes[shotIndex] ?? time : 0;
  });
  return thumbnails.map(([, jpeg], index) => ({ start: startTimes[index], end: startTimes[index + 1] ?? duration, jpeg }));
}

// If the browser cannot play `sourceUrl`, the player shows the thumbnail at the seek position instead.
function createPlayer(sourceUrl, findThumbnail, onTimeChange) {
  const element = h("div.player");
  let [videoElement, imageElement, currentTime] = [null, null, 0];

  function showThumbnailFallback() {
    videoElement = null;
    imageElement = findThumbnail(currentTime) ? h("img", { src: toJpegUrl(findThumbnail(currentTime)), alt: "" }) : null;
    setChildren(element, imageElement,
      h("p", "This browser cannot play the source file.", imageElement && " Showing thumbnails."));
  }

  function seekTo(time) {
    // `time` is rounded to milliseconds, so without this offset it may fall in the previous shot.
    currentTime = time + 0.001;
    if (videoElement) videoElement.currentTime = currentTime;
    if (imageElement) imageElement.src = toJpegUrl(findThumbnail(currentTime));
    onTimeChange(currentTime);
  }

  if (sourceUrl) {
    // With an unsupported video codec, a browser plays the audio and reports a width of 0 instead of an error.
    const onloadedmetadata = () => !videoElement.videoWidth && findThumbnail(0) && showThumbnailFallback();
    const ontimeupdate = (event) => onTimeChange((currentTime = event.target.currentTime));
    videoElement = h("video",
      { src: sourceUrl, controls: "", preload: "auto", onerror: showThumbnailFallback, onloadedmetadata, ontimeupdate });
    setChildren(element, videoElement);
  } else showThumbnailFallback();
  return { element, seekTo };
}
