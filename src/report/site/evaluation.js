// The evaluation page: one run's rows of the `metrics` table, and training curves.
"use strict";

const PRIMARY_METRICS = [["score", "Score"], ["f1", "Boundary F1"], ["map", "Tag mAP"]];

async function renderEvaluationPage() {
  await loadDataFile("evaluation");
  const { figures: metricRows, links: videoIdPairs, trainings: trainingCurves } = getData("evaluation");
  const rowsByScope = Map.groupBy(metricRows, (row) => row.scope);
  const getRows = (scope) => rowsByScope.get(scope) ?? [];
  // Returns one object per distinct `name` in `scope`, which maps each metric to its row.
  const pivotRows = (scope) => [...Map.groupBy(getRows(scope), (row) => row.name)]
    .map(([name, rows]) => ({ name, ...Object.fromEntries(rows.map((row) => [row.metric, row])) }));
  const [[overall], [difference]] = [pivotRows("all"), pivotRows("difference")];
  if (!overall) {
    const subtitle = trainingCurves.length ? "Training only" : "The lake has no stored evaluation.";
    return [renderHeading("Evaluation", subtitle), trainingCurves.map(renderTrainingCard)];
  }

  const labels = pivotRows("label").filter((label) => label.truths.value).sort((a, b) => b.ap.value - a.ap.value);
  const precisionRecallChart = createPrecisionRecallChart(labels, Map.groupBy(getRows("curve"), (row) => row.name));
  const buildSeries = (scope, metric, name) =>
    ({ name, points: getRows(scope).filter((row) => row.metric === metric).map((row) => [row.parameter, row.value]) });
  const bestSweepRow = getRows("sweep").filter((row) => row.metric === "score").sort((a, b) => b.value - a.value)[0];
  const renderDifference = (metric) => difference &&
    h("div", `${difference[metric].value < 0 ? "" : "+"}${formatMetric(difference[metric].value)} against the baseline`);
  const unpairedCount = overall.videos_truth_only.value + overall.videos_predictions_only.value;
  const groupSummary = pivotRows("group").map((group) => `${group.name} ${formatMetric(group.map.value)}`).join(" · ");
  return [
    renderHeading("Evaluation",
      "Score is the F1 of scene boundaries within 0.5 s, times the mAP of tags over tIoU 0.5 to 0.95."),
    renderStats([
      ...PRIMARY_METRICS.map(([metric, name]) =>
        [name, formatMetric(overall[metric].value), [formatInterval(overall[metric]), renderDifference(metric)]]),
      ["Boundary precision", formatMetric(overall.boundary_precision.value),
        `recall ${formatMetric(overall.boundary_recall.value)}`],
      ["Videos scored", formatNumber(overall.videos_on_both_sides.value),
        `${formatNumber(unpairedCount)} more on one side only`],
    ]),
    h("div.columns",
      renderCard("Precision and recall", "At tIoU 0.5", precisionRecallChart.element),
      renderCard("AP per label", "Click a label to plot its curve",
        h("div.scrollable", renderLabelTable(labels, precisionRecallChart.toggleLabel)))),
    h("div.columns",
      renderCard("Threshold sweep", bestSweepRow && `Best at ${bestSweepRow.parameter}`, bestSweepRow
        ? renderLineChart(PRIMARY_METRICS.map(([metric, name]) => buildSeries("sweep", metric, name)),
          { name: "Boundary threshold" }, { name: "Value", range: [0, 1] }, bestSweepRow.parameter)
        : renderEmptyState("Run adscope eval with --sweep to get this chart.")),
      renderCard("mAP by tIoU", groupSummary,
        renderLineChart([buildSeries("tiou", "map", "Tag mAP")], { name: "tIoU threshold" }, { name: "mAP", range: [0, 1] }))),
    renderCard("Worst videos", "Scored individually", renderWorstVideoTable(pivotRows("video"), new Map(videoIdPairs))),
    trainingCurves.map(renderTrainingCard),
  ];
}

const formatInterval = ({ low, high }) => (low == null ? "" : `95%: ${formatMetric(low)} to ${formatMetric(high)}`);

// Plots the mean curve and the selected labels: initially the three with the most ground-truth scenes.
function createPrecisionRecallChart(labels, rowsByLabel) {
  const element = h("div");
  const getPoints = (name) => (rowsByLabel.get(name) ?? []).map((row) => [row.parameter, row.value]);
  const curves = [...rowsByLabel.keys()].map(getPoints);
  const meanCurve = (curves[0] ?? [])
    .map(([recall], index) => [recall, curves.reduce((sum, points) => sum + points[index][1], 0) / curves.length]);
  let selectedNames = labels.toSorted((a, b) => b.truths.value - a.truths.value).slice(0, 3).map((label) => label.name);
  function renderChart() {
    const labelSeries = selectedNames.map((name) => ({ name, points: getPoints(name) }));
    setChildren(element, renderLineChart([{ name: "Mean of labels", points: meanCurve }, ...labelSeries],
      { name: "Recall", range: [0, 1] }, { name: "Precision", range: [0, 1] }));
  }
  function toggleLabel(name) {
    selectedNames = selectedNames.includes(name)
      ? selectedNames.filter((selectedName) => selectedName !== name)
      : [...selectedNames.slice(-4), name];
    renderChart();
  }
  renderChart();
  return { element, toggleLabel };
}

function renderLabelTable(labels, toggleLabel) {
  return renderTable([
    ["Label", ({ name }) => h("button.link-button", { type: "button", onclick: () => toggleLabel(name) }, name)],
    ["Ground-truth scenes", (label) => formatNumber(label.truths.value), "number"],
    ["", ({ ap }) => renderMeter(ap.value), "wide"],
    ["AP", ({ ap }) => h("span", { title: formatInterval(ap) }, formatMetric(ap.value)), "number"],
  ], labels, 200);
}

function renderWorstVideoTable(videos, videoIdsByName) {
  if (!videos.length) return renderEmptyState("The evaluation lists no videos.");
  const renderName = ({ name }) => (videoIdsByName.has(name) ? renderVideoLink(videoIdsByName.get(name)) : name);
  const metricColumns = PRIMARY_METRICS
    .map(([metric, title]) => [title, (video) => formatMetric(video[metric].value), "number"]);
  return renderTable([["Video", renderName], ...metricColumns], videos, 10);
}

function renderTrainingCard({ name, kind, metric, best: bestPoint, points }) {
  const buildSeries = (name, getValue) => ({ name, points: points.map((point) => [point.step, getValue(point)]) });
  const lossSeries = [
    buildSeries("Training", (point) => point.loss),
    buildSeries("Validation", (point) => point.validation?.loss),
  ];
  const scoreSeries = [buildSeries(`Validation ${metric}`, (point) => point.validation?.score)];
  const scoreText = bestPoint.validation ? ` with ${metric} ${formatMetric(bestPoint.validation.score)}` : "";
  return renderCard(`Training: ${name}`, `${kind}, best at epoch ${bestPoint.epoch}${scoreText}`, h("div.columns",
    renderLineChart(lossSeries, { name: "Step" }, { name: "Loss" }, bestPoint.step),
    renderLineChart(scoreSeries, { name: "Step" }, { name: metric }, bestPoint.step)));
}
