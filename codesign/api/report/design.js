// One design: why it takes its time, its layers, and how those compare with another's.
function layersOf(mapping) {
  let end = 0;
  if (mapping.rows) {
    // A stage works through the cycles before its end. The rest is the host's and the bus's.
    return mapping.rows.map((row) => ({ ...row, spans: row.unit.startsWith("stage") ? [-1, -1, row.busy_cycles, 0, -1, -1] : row.unit === "host" ? [] : [row.cycles, 0, -1, -1, -1, -1], moving: 0, end: (end += row.cycles) }));
  }
  const steps = data.graphs[mapping.graph];
  const named = mapping.layers.length > steps.length ? [[data.preload, data.preload, "preload", 0], ...steps] : steps;
  return mapping.layers.map((number, position) => {
    const [operation, layer, kernel, macs] = named[position];
    const [unit, tiling, why_on_host, cycles, busy_cycles, dram_bytes, bound, spans, moving] = data.layers[number];
    return { operation, layer, kernel, unit, tiling, macs, cycles, busy_cycles, dram_bytes, bound, why_on_host, spans, moving, end: (end += cycles) };
  });
}

function drawFigures(row) {
  const first = leading(row);
  const others = Object.keys(row).filter((column) => typeof row[column] === "number" && !first.includes(column));
  for (const [id, columns] of [["leading", first], ["figures", others]]) {
    byId(id).replaceChildren();
    for (const column of columns) {
      const pair = element("div", "", byId(id));
      element("dt", id === "leading" ? titleOf(column) : column, pair);
      element("dd", figure(row, column), pair);
    }
  }
}

function drawWhy(design) {
  byId("conversions").textContent = design.conversions;
  const lines = design.losses.map(([cause, cycles]) => ({ cause, cycles, share: percent(cycles / design.row.latency_cycles), meaning: data.causes[cause] }));
  fillTable(byId("losses"), ["cause", "cycles", "share", "meaning"], lines);
  [...byId("losses").rows].slice(1).forEach((line, number) => line.cells[2].style.setProperty("--share", `${(100 * lines[number].cycles) / design.row.latency_cycles}%`));
  fillTable(byId("changes"), design.changes?.length ? ["change", "effect"] : [], design.changes ?? []);
  byId("changed").textContent = design.changes === null && design.row.area ? `This is timed here only for the fastest design and the knee. For this one, run: codesigner explain designs/${design.row.design}.json`
    : design.changes?.length ? "The design, timed again with one thing changed." : "No such change applies to it.";
}

function drawTable(layers, column) {
  const columns = ["operation", "kernel", "unit", "tiling", "macs", "cycles", "busy_cycles", "dram_bytes", "bound", ...(layers.some((layer) => layer.why_on_host) ? ["why_on_host"] : [])];
  const order = (a, b) => (typeof a[column] === "number" ? b[column] - a[column] : a[column].localeCompare(b[column]));
  fillTable(byId("layers"), columns, column ? [...layers].sort(order) : layers, (name) => drawTable(layers, name === column ? undefined : name));
}

// Operations that are for one of the model's layers add up, as in `codesigner compare`.
function drawComparison(layers, others) {
  const lines = new Map();
  [layers, others].forEach((own, side) => own.forEach(({ layer, unit, cycles }) => {
    const line = lines.get(layer) ?? lines.set(layer, { layer, units: [new Set(), new Set()], cycles: [0, 0] }).get(layer);
    line.units[side].add(unit);
    line.cycles[side] += cycles;
  }));
  const joined = (units) => [...units].filter((unit) => unit !== "view" || units.size === 1).join("+");
  const spelt = [...lines.values()].map(({ layer, units, cycles: [own, other] }) => ({ layer, unit: joined(units[0]), "other's unit": joined(units[1]), cycles: own, "other's cycles": other, difference: own - other }));
  fillTable(byId("comparison"), ["layer", "unit", "other's unit", "cycles", "other's cycles", "difference"], spelt);
}

function drawTimeline(layers) {
  const engines = [["host", GREY], ["load", GREEN], ["compute", BLUE], ["store", PURPLE]];
  const traces = engines.map(([name, color], kind) => {
    const span = (layer) => (kind ? layer.spans.slice(2 * kind - 2, 2 * kind) : layer.unit === "host" ? [layer.cycles, 0] : []);
    const own = layers.filter((layer) => span(layer)[0] >= 0);
    return {
      name, type: "bar", orientation: "h", hoverinfo: "text",
      marker: { color, opacity: own.map((_, number) => (number % 2 ? 0.55 : 0.9)) },
      y: own.map((layer) => (name === "compute" ? plain(layer.unit) : name)),
      base: own.map((layer) => layer.end - span(layer)[0]),
      x: own.map((layer) => span(layer)[0] - span(layer)[1]),
      hovertext: own.map((layer) => hover(layer.operation, `${name}: cycles ${span(layer).map((back) => shown(layer.end - back)).join(" to ")}`)),
    };
  });
  const axes = [{ title: title("cycles"), exponentformat: "SI", rangemode: "tozero" }, { autorange: "reversed", type: "category", fixedrange: true, automargin: true }];
  return Plotly.react("timeline", traces, layout(250, ...axes, { barmode: "overlay" }), CONFIG);
}

function drawRoofline(layers, design) {
  const products = layers.filter((layer) => layer.macs && layer.unit !== "host");
  const intensity = (layer) => layer.macs / Math.max(layer.dram_bytes, 1);
  const rate = (layer) => layer.macs / Math.max(layer.cycles, layer.busy_cycles, layer.moving);
  const traces = [["compute", BLUE], ["memory", ORANGE]].map(([bound, color]) => {
    // A pipeline's stages move nothing over the bus, so they have no place of their own here.
    const own = products.filter((layer) => layer.bound === bound && !isPipeline(design.row));
    const text = own.map((layer) => hover(layer.operation, `${shown(Math.round(10 * rate(layer)) / 10)} a cycle`));
    return { name: `${bound}-bound`, x: own.map(intensity), y: own.map(rate), text, hoverinfo: "text", mode: "markers", marker: { color, size: 8, opacity: 0.75 } };
  });
  if (products.length) {
    const [peak, bus] = [design.row.macs, design.hardware.bus];
    const macs = products.reduce((total, layer) => total + layer.macs, 0);
    const [bytes, cycles] = ["dram_bytes", "cycles"].map((column) => Math.max(layers.reduce((total, layer) => total + layer[column], 0), 1));
    const text = [hover("the whole design", `${shown(Math.round((10 * macs) / cycles) / 10)} a cycle`)];
    traces.push({ name: "whole design", x: [macs / bytes], y: [macs / cycles], text, hoverinfo: "text", mode: "markers", marker: { color: "#111", size: 15, symbol: "star" } });
    const every = [peak / bus, macs / bytes, ...traces.flatMap((trace) => trace.x)];
    for (const [name, width, dash] of [["roof", bus, "solid"], ["both ways", 2 * bus, "dot"]]) {
      const x = [every.reduce((a, b) => Math.min(a, b)) / 2, peak / width, every.reduce((a, b) => Math.max(a, b)) * 2];
      traces.push({ name, x, y: x.map((each) => Math.min(peak, each * width)), mode: "lines", hoverinfo: "skip", line: { color: GREY, dash } });
    }
  }
  const axes = ["multiply-accumulates a byte over the bus", "multiply-accumulates a cycle"].map((text, side) => ({ title: title(text), type: "log", ...logTicks(traces.flatMap((trace) => trace["xy"[side]])) }));
  return Plotly.react("roofline", traces, layout(380, ...axes), CONFIG);
}
