// How topics and applications connect, from the top down.

const BOX = { gap: 20, drop: 36, line: 19, letter: 8, padding: 12 };

function stageLines(stage) {
  const state = stage.failed ? `${stage.failed} failed, ` : "";
  const letters = count(stage.dead_letters) + (stage.has_more_letters ? " or more" : "");
  return [
    [stage.name, "name"],
    [`${state}${stage.running} of ${stage.shards} shards running`, stage.failed ? "bad" : stage.running < stage.shards ? "warn" : ""],
    [`${count(stage.rate)} messages/s, lag ${duration(stage.lag_seconds)}`, stage.lag_seconds === null ? "warn" : ""],
    [`dead letters: ${letters}`, stage.dead_letters ? "warn" : ""],
  ];
}

function graphOf(stages) {
  const nodes = new Map();
  const node = (kind, name, lines) => {
    const key = `${kind} ${name}`;
    if (!nodes.has(key)) nodes.set(key, { key, kind, lines, from: [] });
    return nodes.get(key);
  };
  const topic = (name) => node("topic", name, [[name, ""]]);
  for (const stage of stages) {
    const box = node("stage", stage.name, stageLines(stage));
    box.from = stage.inputs.map(topic);
    stage.outputs.forEach((name) => topic(name).from.push(box));
  }
  return [...nodes.values()];
}

// One below the lowest that feeds it. An edge that closes a cycle counts for nothing.
function depthOf(node) {
  if (node.depth === undefined) {
    node.depth = -1;
    node.depth = 1 + Math.max(-1, ...node.from.map(depthOf));
  }
  return node.depth;
}

function place(nodes) {
  const rows = [];
  for (const node of nodes) {
    // Rounded up, so that a figure that changes moves nothing.
    const letters = Math.max(node.kind === "stage" ? 34 : 0, ...node.lines.map(([text]) => text.length));
    node.width = letters * BOX.letter + 2 * BOX.padding;
    node.height = node.lines.length * BOX.line + BOX.padding;
    (rows[depthOf(node)] ??= []).push(node);
  }
  const widthOf = (row) => row.reduce((sum, node) => sum + node.width + BOX.gap, BOX.gap);
  const width = Math.max(...rows.flatMap(widthOf));
  let y = 1;
  rows.forEach((row) => {
    let x = (width - widthOf(row)) / 2 + BOX.gap;
    for (const node of row) {
      Object.assign(node, { x, y });
      x += node.width + BOX.gap;
    }
    y += Math.max(...row.map((node) => node.height)) + BOX.drop;
  });
  return { width, height: y - BOX.drop / 2 };
}

function arrow(from, to) {
  const [x1, y1] = [from.x + from.width / 2, from.y + from.height];
  const [x2, y2] = [to.x + to.width / 2, to.y];
  // One that passes other rows bows out, or it would seem to end at each box on its way.
  const bow = to.depth === from.depth + 1 ? 0 : 220;
  const d = `M${x1},${y1} C${x1 + bow},${y1 + 20} ${x2 + bow},${y2 - 20} ${x2},${y2} m-4,-6 l4,6 l4,-6`;
  return shape("path", { d, "data-key": `${from.key} > ${to.key}` });
}

function box(node) {
  const { x, y, width, height } = node;
  const lines = node.lines.map(([text, className], i) =>
    shape("text", { x: x + width / 2, y: y + (i + 1) * BOX.line, class: className }, text));
  const outline = shape("rect", { x, y, width, height, rx: node.kind === "topic" ? height / 2 : 6 });
  return shape("g", { class: node.kind, "data-key": node.key }, outline, ...lines);
}

function picture(stages) {
  const nodes = graphOf(stages);
  const arrows = () => nodes.flatMap((node) => node.from.map((from) => arrow(from, node)));
  return nodes.length ? [shape("svg", place(nodes), ...arrows(), ...nodes.map(box))] : [];
}
