// The overview page: lake totals, top tags, the video browser, air time, failures and runs.
"use strict";

function renderOverviewPage(parameters) {
  const summary = getData("summary");
  const { videos: videoCount, failed: failedCount, partial: partialCount, problems: errorGroups } = summary;
  const { seconds, spots, runs } = summary;
  const airingCount = spots.reduce((sum, spot) => sum + spot.airings, 0);
  const usedLabels = summary.labels.filter((label) => label.videos);
  const hours = Number((seconds / 3600).toFixed(seconds < 36000 ? 2 : 0));
  return [
    renderHeading(summary.title, `Lake version ${summary.version}, generated ${formatDateTime(summary.written)}`),
    renderStats([
      ["Hours indexed", formatNumber(hours), `${formatTimestamp(seconds)} in total`],
      ["Videos", formatNumber(videoCount - failedCount),
        partialCount ? `${formatNumber(partialCount)} partly decoded` : "fully decoded"],
      ["Scenes", formatNumber(summary.scenes), `with ${formatCount(usedLabels.length, "tag")} in use`],
      ["Breaks", formatNumber(summary.breaks), `${formatDuration(summary.breakSeconds)} of advertising`],
      ["Airings", formatNumber(airingCount), `of ${formatCount(spots.length, "spot")}`],
      ["Failed", formatNumber(failedCount), videoCount ? `${formatPercent(failedCount / videoCount)} of the files` : ""],
    ]),
    renderCard("Top tags", `Videos with a scene that scores at least ${summary.minScore}`, renderTopTags(usedLabels)),
    renderVideoBrowser("overview", parameters, 10),
    spots.length > 0 && renderCard("Air time per spot", formatCount(spots.length, "spot"), renderSpotTable(spots)),
    h("div.columns",
      renderCard("Failures", errorGroups.length ? "By cause" : "",
        errorGroups.length ? renderErrorTable(errorGroups) : renderEmptyState("Every file was fully decoded.")),
      renderCard("Latest runs", "", runs.length ? renderRunTable(runs) : renderEmptyState("No run has been recorded."))),
  ];
}

const getGroupColorIndex = (group) => getData("summary").groups.indexOf(group);

function renderTopTags(labels) {
  const sortedLabels = labels.toSorted((a, b) => b.videos - a.videos || b.scenes - a.scenes);
  if (!sortedLabels.length) return renderEmptyState("No scene has a tag.");
  const renderBar = (label) =>
    h("a.bar", { href: buildFragment("videos", { tag: label.name }), title: formatCount(label.scenes, "scene") },
      h("span.truncate", label.name),
      renderMeter(label.videos / sortedLabels[0].videos, getGroupColorIndex(label.group)),
      h("span.number", formatNumber(label.videos)));
  return h("div.groups", getData("summary").groups.map((group) => {
    const [barContainer, groupLabels] = [h("div"), sortedLabels.filter((label) => label.group === group)];
    return groupLabels.length > 0 &&
      h("div", h("h3", group || "tags"), barContainer, appendInBatches(barContainer, groupLabels, renderBar, 6));
  }));
}

function renderSpotTable(spots) {
  const totalSeconds = spots.reduce((sum, spot) => sum + spot.seconds, 0);
  return renderTable([
    ["Spot", (spot) => h("a", { href: buildFragment("videos", { spot: spot.id }) }, spot.id)],
    ["Source", (spot) => renderBadge(spot.known ? "known" : "discovered")],
    ["Airings", (spot) => formatNumber(spot.airings), "number"],
    ["Air time", (spot) => formatTimestamp(spot.seconds), "number"],
    ["", (spot) => renderMeter(spot.seconds / spots[0].seconds), "wide"],
    ["% of air time", (spot) => formatPercent(spot.seconds / totalSeconds), "number"],
  ], spots);
}

function renderErrorTable(errorGroups) {
  return renderTable([
    ["Cause", (group) => [group.cause, h("div.muted", "such as ", renderVideoLink(group.example))]],
    ["Status", ({ status }) => h("a", { href: buildFragment("videos", { status }) }, renderBadge(status))],
    ["Files", (group) => formatNumber(group.videos), "number"],
  ], errorGroups, 5);
}

function renderRunTable(runs) {
  const formatElapsedTime = (run) =>
    run.finished_at ? formatDuration((Date.parse(run.finished_at) - Date.parse(run.started_at)) / 1000) : "–";
  return renderTable([
    ["Started", (run) => formatDateTime(run.started_at), "nowrap"],
    ["Status", (run) => h("span", { title: run.error }, renderBadge(run.status))],
    ["Duration", formatElapsedTime, "number"],
    ["Indexed", (run) => formatNumber(run.indexed), "number"],
    ["Unchanged", (run) => formatNumber(run.unchanged), "number"],
    ["Failed", (run) => formatNumber(run.failed), "number"],
  ], runs, 5);
}
