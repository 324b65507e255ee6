// Data loading, DOM construction and value formatting. Data enters the DOM only as text nodes and attribute values.
"use strict";

// Data files are scripts that call `putData`, because a file:// page cannot use fetch.
const dataByKind = new Map();
const loadPromises = new Map();

function putData(kind, key, value) {
  if (!dataByKind.has(kind)) dataByKind.set(kind, new Map());
  dataByKind.get(kind).set(key, value);
}

const getData = (kind, key = 0) => dataByKind.get(kind)?.get(key);

function loadDataFile(name) {
  if (!loadPromises.has(name)) {
    loadPromises.set(name, new Promise((resolve, reject) => {
      const src = `adscope-report/data/${name}.js`;
      const onerror = () => reject(new Error(`Cannot load ${src}: copy the whole adscope-report directory.`));
      document.head.append(h("script", { src, onload: resolve, onerror }));
    }));
  }
  return loadPromises.get(name);
}

// Hyperscript: h("a.chip", {href}, "text", child, [children]). Null and false children and attributes are skipped.
function h(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = tagName.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tagName.slice(4))
    : document.createElement(tagName);
  element.classList.add(...classNames);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "style") Object.assign(element.style, value);
    else if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  return setChildren(element, children);
}

function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

function buildFragment(pageName, parameters = {}) {
  const entries = Object.entries(parameters).filter(([, value]) => value);
  return entries.length ? `#${pageName}?${new URLSearchParams(entries)}` : `#${pageName}`;
}

const formatNumber = (number) => number.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (fraction) => `${(100 * fraction).toFixed(fraction < 0.1 ? 1 : 0)}%`;
const formatMetric = (value) => (value == null ? "–" : value.toFixed(3));
const formatDateTime = (isoTime) => (isoTime ? `${isoTime.slice(0, 16).replace("T", " ")} UTC` : "–");
const toJpegUrl = (base64) => `data:image/jpeg;base64,${base64}`;

// [h:]m:ss with `precision` decimal digits.
function formatTimestamp(seconds, precision = 0) {
  const time = Number(seconds.toFixed(precision));
  const secondsText = (time % 60).toFixed(precision).padStart(precision ? 3 + precision : 2, "0");
  const minutes = Math.floor(time / 60) % 60;
  if (time < 3600) return `${minutes}:${secondsText}`;
  return `${Math.floor(time / 3600)}:${String(minutes).padStart(2, "0")}:${secondsText}`;
}

const formatTimeRange = ({ start, end }) => `${formatTimestamp(start, 1)} to ${formatTimestamp(end, 1)}`;

function formatDuration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 3600 ? `${(seconds / 60).toFixed(1)} min` : `${formatNumber(Number((seconds / 3600).toFixed(1)))} h`;
}

const renderHeading = (title, subtitle) => h("div.heading", h("h1", title), h("p.muted", subtitle));
const renderCard = (title, subtitle, ...body) =>
  h("section.card", h("div.card-header", h("h2", title), h("span.muted", subtitle)), body);
const renderEmptyState = (message) => h("p.empty", message);
const renderBadge = (status) => h("span.badge", { "data-status": status }, status);
const renderVideoLink = (id) => h("a", { href: buildFragment("video", { id }) }, id);

function renderStats(entries) {
  const renderStat = ([name, value, caption]) =>
    h("div.stat", h("span.muted", name), h("strong", value), h("span.muted", caption));
  return h("div.stats", entries.filter(Boolean).map(renderStat));
}

// Appends the first `initialCount` of `items` to `parent`. Returns a button that appends the next batch.
function appendInBatches(parent, items, renderItem, initialCount) {
  let renderedCount = 0;
  const button = h("button.show-more", { type: "button", onclick: () => appendBatch(200) });
  function appendBatch(batchSize) {
    parent.append(...items.slice(renderedCount, renderedCount + batchSize).map(renderItem));
    renderedCount += batchSize;
    button.textContent = `Show more (${formatNumber(items.length - renderedCount)} remaining)`;
    button.hidden = renderedCount >= items.length;
  }
  appendBatch(initialCount);
  return button;
}

// Each of `columns` is [title, renderCell, className]. The class "number" aligns a column to the right.
function renderTable(columns, rows, initialRowCount = 8) {
  const body = h("tbody");
  const renderRow = (row) =>
    h("tr", columns.map(([, renderCell, className]) => h("td", { class: className }, renderCell(row))));
  const header = h("thead", h("tr", columns.map(([title, , className]) => h("th", { class: className }, title))));
  return [h("div.table", h("table", header, body)), appendInBatches(body, rows, renderRow, initialRowCount)];
}
