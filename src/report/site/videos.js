// The video browser. Each filter loads its data on first use, and only one page of cards is rendered.
"use strict";

const renderVideosPage = (parameters) =>
  [renderHeading("Videos", getData("summary").title), renderVideoBrowser("videos", parameters, 40)];

// Returns the characters of `text`, normalized as src/analysis/tags normalizes the text in the data files.
function foldCharacters(text) {
  const simplifiedByTraditional = new Map(getData("simplified").map((pair) => [...pair]));
  const unaccentedText = text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize("NFC");
  return [...unaccentedText]
    .flatMap((character) => [...character.toLowerCase()])
    .filter((character) => /[\p{L}\p{N}\p{M}]/u.test(character))
    .map((character) => simplifiedByTraditional.get(character) ?? character);
}

// Returns the indices of the videos that pass every filter: by descending score if `tag` is set, otherwise by id.
async function filterVideos({ q: query, tag, spot, status }) {
  const summary = getData("summary");
  await loadDataFile("videos");
  const { ids, statuses } = getData("videos");
  let videoIndices = [...ids.keys()];
  if (tag) {
    const labelIndex = summary.labels.findIndex((label) => label.name === tag && label.videos);
    if (labelIndex >= 0) await loadDataFile(`tag-${labelIndex}`);
    videoIndices = getData("videosByLabel", labelIndex) ?? [];
  }
  if (spot) {
    await loadDataFile("spots");
    const spotVideoIndices = new Set(getData("videosBySpot", summary.spots.findIndex(({ id }) => id === spot)));
    videoIndices = videoIndices.filter((index) => spotVideoIndices.has(index));
  }
  if (status) videoIndices = videoIndices.filter((index) => statuses[index] === status);
  if (query?.trim()) {
    const shards = new Set(videoIndices.map((index) => Math.floor(index / summary.videosPerText)));
    await Promise.all(["simplified", ...[...shards].map((shard) => `text-${shard}`)].map(loadDataFile));
    const textMaps = ["metadataText", "ocrText", "speechText"].map((kind) => dataByKind.get(kind) ?? new Map());
    for (const word of query.split(/\s+/).filter(Boolean)) {
      const characters = foldCharacters(word);
      const pattern = new RegExp(` ${characters.join(" ?")}`);
      const containsWord = (index) =>
        characters.length && textMaps.some((textMap) => pattern.test(textMap.get(index) ?? ""));
      videoIndices = videoIndices.filter((index) => containsWord(index) || ids[index].includes(word));
    }
  }
  return videoIndices;
}

function renderTagChip(labelIndex, score) {
  const { name, group } = getData("summary").labels[labelIndex];
  return h(`span.chip.${getColorClass(getGroupColorIndex(group))}`, name, score != null && h("b", score.toFixed(2)));
}

function renderVideoCard(videoIndex) {
  const { ids, statuses, seconds, tags } = getData("videos");
  const [id, status] = [ids[videoIndex], statuses[videoIndex]];
  const poster = h("div.poster", status !== "ok" && renderBadge(status),
    status !== "failed" && h("span.duration", formatTimestamp(seconds[videoIndex])));
  loadDataFile(`posters-${Math.floor(videoIndex / getData("summary").videosPerPosters)}`).then(() => {
    const jpeg = getData("poster", videoIndex);
    poster.prepend(jpeg ? h("img", { src: toJpegUrl(jpeg), alt: "" }) : h("span.muted", "No thumbnail"));
  });
  return h("a.video-card", { href: buildFragment("video", { id }), title: id },
    poster, h("strong.truncate", id), h("div.chips", tags[videoIndex].map((labelIndex) => renderTagChip(labelIndex))));
}

function renderVideoBrowser(pageName, parameters, pageSize) {
  const summary = getData("summary");
  const [grid, pager, statusText] = [h("div.video-grid"), h("div.pager"), h("span", { id: "matches", role: "status" })];
  let filters = parameters;

  async function updateResults(changedFilters) {
    const requestedFilters = (filters = { ...filters, ...changedFilters });
    if (changedFilters) history.replaceState(null, "", buildFragment(pageName, filters));
    statusText.textContent = "Searching…";
    const videoIndices = await filterVideos(requestedFilters);
    // A later call superseded this one.
    if (requestedFilters !== filters) return;
    const pageCount = Math.ceil(videoIndices.length / pageSize);
    const pageIndex = Math.max(0, Math.min(Math.floor(filters.page) || 0, pageCount - 1));
    const renderPageButton = (text, page) =>
      h("button", { type: "button", disabled: page < 0 || page >= pageCount, onclick: () => updateResults({ page }) }, text);
    statusText.textContent = `${formatNumber(videoIndices.length)} of ${formatCount(summary.videos, "video")}`;
    const cards = videoIndices.slice(pageIndex * pageSize, (pageIndex + 1) * pageSize).map(renderVideoCard);
    setChildren(grid, cards.length ? cards : renderEmptyState("No video matches."));
    setChildren(pager, pageCount > 1 && [
      renderPageButton("Previous", pageIndex - 1),
      h("span.muted", `Page ${formatNumber(pageIndex + 1)} of ${formatNumber(pageCount)}`),
      renderPageButton("Next", pageIndex + 1),
    ]);
  }

  const applyFilter = (event) => updateResults({ [event.target.name]: event.target.value, page: 0 });
  const renderOption = (name, value, text = value) => h("option", { value, selected: filters[name] === value }, text);
  const renderSelect = (name, placeholder, options) =>
    h("select", { name, "aria-label": name, onchange: applyFilter }, renderOption(name, "", placeholder), options);
  const renderTagOptions = (group) => summary.labels
    .filter((label) => label.videos && label.group === group)
    .sort((a, b) => a.name.localeCompare(b.name))
    .map((label) => renderOption("tag", label.name, `${label.name} (${formatNumber(label.videos)})`));
  const controls = h("div.filters",
    h("input", { type: "search", name: "q", value: filters.q, oninput: applyFilter, "aria-label": "text",
      placeholder: "Filter by name, on-screen text or speech" }),
    renderSelect("tag", "Any tag",
      summary.groups.map((group) => h("optgroup", { label: group || "tags" }, renderTagOptions(group)))),
    summary.spots.length > 0 && renderSelect("spot", "Any spot",
      summary.spots.filter(({ id }, rank) => rank < 500 || id === filters.spot).map(({ id }) => renderOption("spot", id))),
    renderSelect("status", "Any status", ["ok", "partial", "failed"].map((status) => renderOption("status", status))));
  updateResults();
  return renderCard(pageName === "videos" ? "All videos" : "Videos", statusText, controls, grid, pager);
}
