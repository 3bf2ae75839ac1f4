// Draws each <div data-chart-url> from the Plotly figure at that address, in the page's theme and
// the viewer's time zone. `data-chart-refresh` is how often to fetch it again, in seconds.
// On a page with a time range, zooming or panning a chart opens the page with the new range.
"use strict";

(() => {
  const plotlyUrl = document.currentScript.dataset.plotly;
  const rangeForm = document.querySelector(".range form");
  const CONFIG = {
    responsive: true,
    displaylogo: false,
    showSendToCloud: false,
    modeBarButtons: [["zoom2d", "pan2d", ...(rangeForm ? [] : ["resetScale2d"]), "toImage"]],
    ...(rangeForm && { doubleClick: false, showTips: false, showAxisRangeEntryBoxes: false }),
  };
  const SCROLL_KEY = "karpweb-scroll";
  const MINUTE_MS = 60000;
  const DAY_MS = 86400000;
  const TIME_AXIS = {
    hoverformat: "%a %-d %b %H:%M",
    tickangle: 0,
    tickformatstops: [
      { dtickrange: [null, DAY_MS - 1], value: "%H:%M\n%-d %b" },
      { dtickrange: [DAY_MS, null], value: "%-d %b" },
    ],
  };
  const INSTANT = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)$/;
  const VARIABLE = /^var\((--[\w-]+)\)$/;
  const figures = new WeakMap();

  let plotly;
  function loadPlotly() {
    plotly ??= new Promise((resolve, reject) => {
      const script = Object.assign(document.createElement("script"), { src: plotlyUrl });
      script.onload = resolve;
      script.onerror = () => reject(new Error("Plotly did not load. Reload the page."));
      document.head.append(script);
    });
    return plotly;
  }

  // Plotly knows neither var() nor light-dark(), so the browser resolves them.
  const colours = new Map();
  function colour(variable) {
    if (!colours.has(variable)) {
      const probe = document.body.appendChild(document.createElement("span"));
      probe.style.color = `var(${variable}, transparent)`;
      const value = getComputedStyle(probe).color;
      probe.remove();
      colours.set(variable, value === "rgba(0, 0, 0, 0)" ? undefined : value);
    }
    return colours.get(variable);
  }

  // Plotly has no time zones: it draws whatever wall-clock time it is given.
  function wallClock(instant) {
    const date = new Date(instant);
    return new Date(date - date.getTimezoneOffset() * MINUTE_MS).toISOString().slice(0, -1);
  }

  // The reverse, to the minute. Plotly leaves out the parts of a time that are zero.
  function minuteOf(wallClockTime) {
    const [day, time = "00:00"] = wallClockTime.split(/[ T]/);
    return Math.round(new Date(`${day}T${time.padEnd(5, ":00")}`) / MINUTE_MS);
  }

  function openRange(element, change) {
    if (!Object.keys(change).some((key) => key.startsWith("xaxis.range"))) return;
    const [start, end] = element.layout.xaxis.range.map(minuteOf);
    const instant = (minute) => new Date(minute * MINUTE_MS).toISOString().replace(".000", "");
    const query = new URLSearchParams(new FormData(rangeForm));
    query.set("start", instant(start));
    query.set("end", instant(Math.max(end, start + 1)));
    sessionStorage.setItem(SCROLL_KEY, scrollY);
    location.search = String(query).replaceAll("%3A", ":");
  }

  function localised(value) {
    if (typeof value === "string") {
      if (INSTANT.test(value)) return wallClock(value);
      return VARIABLE.test(value) ? colour(value.match(VARIABLE)[1]) : value;
    }
    if (Array.isArray(value)) return value.map(localised);
    if (value === null || typeof value !== "object") return value;
    return Object.fromEntries(Object.entries(value).map(([key, v]) => [key, localised(v)]));
  }

  function paint(trace) {
    const name = String(trace.meta?.color ?? trace.name ?? "").toLowerCase();
    const color = /^[\w -]+$/.test(name) && colour(`--chart-${name.replaceAll(" ", "-")}`);
    if (!color || trace.type === "pie") return trace;
    return { ...trace, marker: { color, ...trace.marker }, line: { color, ...trace.line } };
  }

  function template(layout) {
    const axis = {
      automargin: true,
      gridcolor: colour("--line"),
      linecolor: colour("--line"),
      zerolinecolor: colour("--line-strong"),
      title: { standoff: 8, font: { size: 11.5 } },
    };
    const clear = "rgba(0,0,0,0)";
    return {
      data: { bar: [{ marker: { line: { width: 0 } } }], scatter: [{ line: { width: 1.6 } }] },
      layout: {
        font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: colour("--muted") },
        paper_bgcolor: clear,
        plot_bgcolor: clear,
        colorway: [1, 2, 3, 4, 5, 6, 7, 8].map((n) => colour(`--chart-${n}`)),
        // The toolbar stands in the right margin, where it covers nothing.
        margin: { l: 8, r: 32, t: 12, b: 8 },
        // A finger scrolls the page, until a tool is chosen.
        dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
        xaxis: { ...axis, showgrid: false, ...(layout.xaxis?.type === "date" && TIME_AXIS) },
        yaxis: { ...axis, ticklabelstandoff: 6 },
        legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
        hoverlabel: {
          bgcolor: colour("--surface"),
          bordercolor: colour("--line-strong"),
          font: { color: colour("--text") },
          namelength: -1,
        },
        modebar: { orientation: "v", bgcolor: clear, color: colour("--muted"), activecolor: colour("--accent") },
        shapedefaults: { line: { width: 0 } },
      },
    };
  }

  function say(element, state, sentence) {
    window.Plotly?.purge(element);
    figures.delete(element);
    const message = Object.assign(document.createElement("p"), { className: "state" });
    message.textContent = sentence;
    element.replaceChildren(message);
    element.dataset.chartState = state;
  }

  // A long name in the legend reaches into the margin, so the toolbar starts level with the plot.
  function lowerToolbar(element) {
    const plotTop = element.querySelector(".nsewdrag")?.getAttribute("y") ?? 0;
    element.querySelector(".modebar").style.top = `${plotTop}px`;
  }

  async function draw(element) {
    const { data, layout = {} } = localised(figures.get(element));
    element.querySelector(".state")?.remove();
    const themed = { uirevision: "kept", ...layout, template: template(layout) };
    await Plotly.react(element, data.map(paint), themed, CONFIG);
    lowerToolbar(element);
    element.removeAllListeners("plotly_relayout");
    if (rangeForm) element.on("plotly_relayout", (change) => openRange(element, change));
    element.dataset.chartState = "drawn";
  }

  const hasPoints = (trace) =>
    [trace.y ?? trace.x, trace.values, trace.z].some((v) => v?.bdata || v?.some?.((p) => p !== null));

  async function load(element) {
    try {
      const [response] = await Promise.all([fetch(element.dataset.chartUrl), loadPlotly()]);
      const body = await response.json().catch(() => ({}));
      if (!response.ok || response.redirected) {
        throw new Error(body.detail ?? (Object.values(body).flat().join(" ") || "Reload the page."));
      }
      const figure = body.figure ?? body;
      if (!figure.data.some(hasPoints)) {
        const sentence = figure.layout?.meta?.empty ?? "Nothing was recorded in this time range.";
        return say(element, "empty", sentence);
      }
      figures.set(element, figure);
      await draw(element);
    } catch (error) {
      say(element, "failed", `This chart could not be drawn. ${error.message}`);
    }
  }

  function start(element) {
    element.dataset.chartState = "loading";
    load(element);
    if (!element.dataset.chartRefresh) return;
    const timer = setInterval(() => {
      if (!element.isConnected) clearInterval(timer);
      else if (!document.hidden) load(element);
    }, 1000 * element.dataset.chartRefresh);
  }

  const startNew = () =>
    document.querySelectorAll("[data-chart-url]:not([data-chart-state])").forEach(start);
  startNew();
  document.addEventListener("htmx:afterSettle", startNew);
  document.addEventListener("karpweb:refreshed", startNew);

  if (rangeForm && sessionStorage.getItem(SCROLL_KEY)) {
    scrollTo(0, sessionStorage.getItem(SCROLL_KEY));
    sessionStorage.removeItem(SCROLL_KEY);
  }

  function drawAfresh() {
    for (const element of document.querySelectorAll("[data-chart-state=drawn]")) {
      Plotly.purge(element);
      draw(element);
    }
  }
  // Back may restore the page as it was left, with one chart zoomed.
  addEventListener("pageshow", (event) => event.persisted && drawAfresh());
  // Plotly keeps the margin of a legend that wrapped at another width, and then misplaces it.
  let [width, resizing] = [innerWidth];
  addEventListener("resize", () => {
    if (width === innerWidth) return;
    width = innerWidth;
    clearTimeout(resizing);
    resizing = setTimeout(drawAfresh, 100);
  });
  document.addEventListener("karpweb:theme", () => {
    colours.clear();
    document.querySelectorAll("[data-chart-state=drawn]").forEach(draw);
  });
})();
