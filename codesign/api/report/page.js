// The page's controls.
function choose() {
  const [design, other] = ["design", "other"].map((id) => data.designs[byId(id).selectedIndex]);
  const [layers, others] = [design, other].map((each) => layersOf(each.mappings[byId("workload").selectedIndex]));
  byId("chosen").textContent = `${design.row.design}: ${design.row.atoms}`;
  drawFigures(design.row);
  drawWhy(design);
  drawBlocks(design.hardware);
  drawTable(layers);
  drawComparison(layers, others);
  return Promise.all([drawFront(), drawRoofline(layers, design), drawTimeline(layers)]);
}

const columns = Object.keys(rows[0]).filter((column) => rows.some((row) => typeof row[column] === "number"));
const cycles = (row) => row.steady_cycles ?? row.latency_cycles;
const fastest = rows.reduce((best, row, number) => (cycles(row) < cycles(rows[best]) ? number : best), 0);
const knee = rows.findIndex((row) => row.design === data.knee);
const isUsual = data.objectives.filter((column) => !["accuracy", "error"].includes(column)).join() === "area,latency_cycles";
const plane = isUsual ? [columns.includes("lut_share") ? "lut_share" : "area", "latency_us"] : data.plane;
const names = rows.map((row) => `${row.design}: ${duration(row.latency_us)}, ${row.lut_share === null ? shown(row.luts) : `${percent(row.lut_share)} of the`} LUTs${row.design === data.knee ? ", the knee" : ""}`);
fill(byId("across"), columns, columns.indexOf(plane[0]));
fill(byId("up"), columns, columns.indexOf(plane[1]));
fill(byId("design"), names, fastest);
fill(byId("other"), names, knee >= 0 && knee !== fastest ? knee : 0);
fill(byId("workload"), data.designs[0].mappings.map((mapping) => mapping.name), 0);
byId("workload").parentElement.hidden = data.designs[0].mappings.length < 2;
byId("across").onchange = byId("up").onchange = drawFront;
byId("design").onchange = byId("other").onchange = byId("workload").onchange = choose;
byId("summary").textContent = `${shown(rows.length)} designs from ${shown(data.summary.hardware_sets)} hardware sets. ` +
  `${data.shown} This is the front of ${data.objectives.join(", ")}. The knee has the most samples a second for its area. Click a point.`;
byId("notes").textContent = "The accelerator's cycles are exact under the target's memory model. Area and the host's cycles " +
  `are modelled. Energy is an estimate, from: ${data.energySource}.`;
choose().then(() => byId("front").on("plotly_click", ({ points: [point] }) => {
  byId("design").selectedIndex = point.customdata;
  choose();
}));
