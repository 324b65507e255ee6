// Bars and line charts in the theme's colors.
"use strict";

// style.css defines the classes color-0 to color-5.
const getColorClass = (colorIndex) => `color-${colorIndex % 6}`;

const renderMeter = (fraction, colorIndex = 0) =>
  h("span.meter", h(`span.${getColorClass(colorIndex)}`, { style: { width: `${100 * fraction}%` } }));

// Returns tick values that cover `min` to `max` in about `targetStepCount` steps of 1, 2 or 5 times a power of ten.
function computeTicks(min, max, targetStepCount) {
  const rawStep = (max - min || Math.abs(max) || 1) / targetStepCount;
  const magnitude = 10 ** Math.floor(Math.log10(rawStep));
  const step = magnitude * [1, 2, 5, 10].find((multiple) => magnitude * multiple >= rawStep * 0.999);
  const firstIndex = Math.floor(min / step + 1e-9);
  const stepCount = Math.max(1, Math.ceil(max / step - 1e-9) - firstIndex);
  return Array.from({ length: stepCount + 1 }, (_, index) => Number(((firstIndex + index) * step).toPrecision(10)));
}

// A series is {name, points: [[x, y]]}. An axis is {name, range}; `range` defaults to the extent of the data.
// `markerX` is the position of an optional vertical line.
function renderLineChart(series, xAxis, yAxis, markerX) {
  const [width, height, left, right, top, bottom] = [560, 290, 52, 14, 10, 42];
  series = series.map((line) => ({ ...line, points: line.points.filter((point) => point.every(Number.isFinite)) }));
  series = series.filter((line) => line.points.length);
  if (!series.length) return renderEmptyState("No data.");
  const computeExtent = (axis) => series.flatMap((line) => line.points).reduce(
    ([min, max], point) => [Math.min(min, point[axis]), Math.max(max, point[axis])], [Infinity, -Infinity]);
  const xTicks = computeTicks(...(xAxis.range ?? computeExtent(0)), 6);
  const yTicks = computeTicks(...(yAxis.range ?? computeExtent(1)), 5);
  const scaleX = (x) => left + ((x - xTicks[0]) / (xTicks.at(-1) - xTicks[0])) * (width - left - right);
  const scaleY = (y) => height - bottom - ((y - yTicks[0]) / (yTicks.at(-1) - yTicks[0])) * (height - top - bottom);
  const renderLabel = (text, attributes) => h("svg:text", { "text-anchor": "middle", ...attributes }, String(text));

  const renderLine = ({ name, points }, index) => h(`svg:g.${getColorClass(index)}`,
    h("svg:polyline", { points: points.map(([x, y]) => `${scaleX(x)},${scaleY(y)}`).join(" ") }),
    points.length <= 120 && points.map(([x, y]) =>
      h("svg:circle", { cx: scaleX(x), cy: scaleY(y), r: points.length > 25 ? 1.5 : 3 },
        h("svg:title", `${name} ${formatMetric(y)} at ${xAxis.name.toLowerCase()} ${Number(x.toFixed(3))}`))));
  const svg = h("svg:svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${yAxis.name} by ${xAxis.name}` },
    yTicks.map((y) => [
      h("svg:line.grid", { x1: left, x2: width - right, y1: scaleY(y), y2: scaleY(y) }),
      renderLabel(y, { x: left - 8, y: scaleY(y) + 4, "text-anchor": "end" }),
    ]),
    xTicks.map((x) => renderLabel(formatNumber(x), { x: scaleX(x), y: height - bottom + 18 })),
    renderLabel(xAxis.name, { x: (left + width - right) / 2, y: height - 4 }),
    renderLabel(yAxis.name, { transform: `translate(11 ${(top + height - bottom) / 2}) rotate(-90)` }),
    markerX != null && h("svg:line.marker", { x1: scaleX(markerX), x2: scaleX(markerX), y1: top, y2: height - bottom }),
    series.map(renderLine));
  const legend = series.map(({ name }, index) => h("span", h(`i.${getColorClass(index)}`), name));
  return h("figure.chart", svg, h("figcaption", legend));
}
