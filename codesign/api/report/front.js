// The front, in any two of its columns.
// A logarithmic axis has no place for 0, which only the all-software design may lack.
const isLog = (column) => !data.fractions.includes(column) && rows.every((row) => row[column] > 0 || !row.area) && rows.some((row) => row[column] > 0);

function axisOf(column) {
  const axis = { title: title(titleOf(column)), type: isLog(column) ? "log" : "linear", exponentformat: "SI", minexponent: 1 };
  const values = rows.map((row) => row[column]);
  if (column === "latency_us") return { ...axis, ...logTicks(values, duration) };
  if (column in data.shares) return { ...axis, tickformat: ".0%", range: [-0.02, 1.05] };
  return data.fractions.includes(column) ? { ...axis, tickformat: ".1%" } : { ...axis, ...(isLog(column) && logTicks(values)) };
}

// Lines across the plot at all that the part has, and at the most that a design may take.
function capacityLines(column, axis) {
  const resource = data.shares[column] ?? column;
  const capacity = data.capacity[resource];
  if (!capacity) return [];
  const other = axis === "x" ? "y" : "x";
  const limits = [[capacity, "solid", "the whole part"], [data.usable[resource], "dot", "the most for a design"]];
  return limits.slice(0, data.usable[resource] < capacity ? 2 : 1).map(([count, dash, name]) => {
    const at = column in data.shares ? count / capacity : count;
    return { type: "line", name, showlegend: true, line: { color: "#b91c1c", width: 1, dash }, [`${axis}0`]: at, [`${axis}1`]: at, [`${other}ref`]: "paper", [`${other}0`]: 0, [`${other}1`]: 1 };
  });
}

function drawFront() {
  const [x, y] = [byId("across").value, byId("up").value];
  const trace = (name, wanted, marker, more) => {
    const numbers = rows.map((_, number) => number).filter((number) => wanted(rows[number], number));
    const own = numbers.map((number) => rows[number]);
    const text = own.map((row) => hover(row.design, ...row.atoms.split("+"), ...(isMixed ? [row.precision] : []),
      ...[...new Set([...leading(row), x, y, ...data.objectives])].filter((column) => row[column] !== null).map((column) => `${titleOf(column)}: ${figure(row, column)}`)));
    return { name, x: own.map((row) => row[x]), y: own.map((row) => row[y]), customdata: numbers, text, hoverinfo: "text", mode: "markers", marker, ...more };
  };
  const isCurve = data.objectives.length === 2 && x === data.plane[0] && [data.plane[1], "latency_us"].includes(y);
  const hidesSoftware = isLog(x) || x in data.shares;
  const onFront = (row) => row.on_front && (row.area || !hidesSoftware);
  const byPrecision = precisions.map((name, number) => trace(plain(name), (row) => onFront(row) && row.precision === name, { color: PALETTE[number % PALETTE.length], size: 7 }));
  const traces = [
    trace("dominated", (row) => !row.on_front, { color: GREY, size: 6 }),
    ...(isMixed ? byPrecision : [trace("front", onFront, { color: BLUE, size: 7 }, isCurve && { mode: "lines+markers", line: { shape: "hv", width: 1 } })]),
    ...(rows.some(isPipeline) ? [trace("layer pipeline", isPipeline, { color: "#15803d", size: 11, symbol: "square-open" })] : []),
    trace("knee", (row) => row.design === data.knee, { color: PURPLE, size: 16, symbol: "diamond-open", line: { width: 2 } }, { hoverinfo: "skip" }),
    trace("chosen", (_, number) => number === byId("design").selectedIndex, { color: ORANGE, size: 15, symbol: "circle-open", line: { width: 3 } }, { hoverinfo: "skip" }),
  ];
  const software = rows.find((row) => !row.area);
  if (software && hidesSoftware && !software[x] && software[y]) {
    const across = rows.map((row) => row[x]).filter(Boolean);
    const ends = [Math.min(...across), Math.max(...across)];
    traces.push({ name: "all software", x: ends, y: ends.map(() => software[y]), mode: "lines", hoverinfo: "skip", line: { color: GREY, dash: "dash", width: 1 } });
  }
  const shapes = [...capacityLines(x, "x"), ...capacityLines(y, "y")];
  return Plotly.react("front", traces, layout(440, axisOf(x), axisOf(y), { shapes, uirevision: x + y }), CONFIG);
}
