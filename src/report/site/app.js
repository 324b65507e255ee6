// Routes the URL fragment to a page renderer, and switches the theme.
"use strict";

const PAGE_RENDERERS = new Map([
  ["overview", renderOverviewPage],
  ["videos", renderVideosPage],
  ["video", renderVideoPage],
  ["evaluation", renderEvaluationPage],
]);
const mainElement = document.querySelector("main");

async function renderRoute() {
  const fragment = location.hash;
  const [requestedPage, query] = fragment.slice(1).split("?");
  const pageName = PAGE_RENDERERS.has(requestedPage) ? requestedPage : "overview";
  await loadDataFile("summary");
  const content = await PAGE_RENDERERS.get(pageName)(Object.fromEntries(new URLSearchParams(query)));
  // The user may have navigated while data was loading.
  if (fragment !== location.hash) return;
  setChildren(mainElement, content).dataset.page = pageName;
  document.title = `${mainElement.querySelector("h1").textContent} · adscope`;
  document.querySelector("nav a[href='#evaluation']").hidden = !getData("summary").evaluated;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.classList.toggle("current", tab.hash.startsWith(`#${pageName}`));
  }
  scrollTo(0, 0);
}

// The theme follows the system setting, and the button overrides it.
const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");
const themeButton = document.querySelector("#theme");

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  themeButton.textContent = isDark ? "Light theme" : "Dark theme";
}

darkModeQuery.addEventListener("change", (event) => setTheme(event.matches));
themeButton.addEventListener("click", () => setTheme(document.documentElement.dataset.theme === "light"));
addEventListener("unhandledrejection", (event) =>
  setChildren(mainElement, renderHeading("Cannot display the report", event.reason.message)));
addEventListener("hashchange", renderRoute);
setTheme(darkModeQuery.matches);
renderRoute();
