// Each trip beside the route expected. It follows map.js, and shares its `links`.
const [DRIVEN, EXPECTED] = ["#c0392b", "#2b7bba"];
const boxes = links.lines.map(bounds);

function bounds(points) {
  const axes = [0, 1].map((i) => points.map((point) => point[i]));
  return [Math.min, Math.max].map((pick) => axes.map((axis) => axis.reduce((a, b) => pick(a, b))));
}

function drawCard(canvas, { driven, filled, expected, labels }) {
  const [w, h, pen] = [canvas.clientWidth, canvas.clientHeight, canvas.getContext("2d")];
  [canvas.width, canvas.height] = [w * devicePixelRatio, h * devicePixelRatio];
  if (!driven.length) return;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [low, high] = bounds([...driven, ...expected].flatMap((link) => boxes[link]));
  const scale = Math.min((w - 50) / (high[0] - low[0] || 1), (h - 50) / (high[1] - low[1] || 1));
  const view = { scale, x: w / 2 - (scale * (low[0] + high[0])) / 2, y: h / 2 + (scale * (low[1] + high[1])) / 2 };
  const place = ([x, y]) => [view.x + scale * x, view.y - scale * y];
  const inView = (link) => {
    const [[left, bottom], [right, top]] = boxes[link].map(place);
    return right > 0 && left < w && bottom > 0 && top < h;
  };
  const paint = (chosen, aside, colour, thickness) =>
    strokeLines(pen, chosen.map((link) => shifted(link, view, aside)), colour, thickness);
  paint([...boxes.keys()].filter(inView), 0, "#d9dde2", 0.8);
  paint(expected, 0, "#9ecae1", 6);
  paint(driven.filter((_, i) => !filled[i]), 2, DRIVEN, 2.4);
  pen.setLineDash([1, 3.5]);
  paint(driven.filter((_, i) => filled[i]), 2, DRIVEN, 1.6);
  pen.setLineDash([]);

  const taken = [];
  Object.assign(pen, { font: "600 11px system-ui, sans-serif", textAlign: "center", lineWidth: 3, strokeStyle: "white" });
  function write(text, [x, y], colour) {
    const half = pen.measureText(text).width / 2 + 2;
    x = Math.min(Math.max(x, half), w - half);
    const row = [-9, 17, -22, 30].map((dy) => y + dy).find((y) => y > 10 && y < h &&
      taken.every(([u, v, other]) => Math.abs(u - x) > half + other || Math.abs(v - y) > 12));
    if (!text || row === undefined) return;
    taken.push([x, row, half]);
    pen.fillStyle = colour;
    pen.strokeText(text, x, row);
    pen.fillText(text, x, row);
  }
  for (const [text, point] of [["start", links.lines[driven[0]][0]], ["end", links.lines[driven.at(-1)].at(-1)]]) {
    const [x, y] = place(point);
    write(text, [x, y], "#1c2430");
    pen.fillRect(x - 4, y - 4, 8, 8);
  }
  labels.forEach((chosen, i) => chosen.forEach((link) =>
    write(links.name[link], place(links.lines[link][links.lines[link].length >> 1]), [DRIVEN, EXPECTED][i])));
  if (links.metresPerUnit) {
    const metres = [5000, 2000, 1000, 500, 200, 100, 50].find((m) => (m / links.metresPerUnit) * scale < w / 4) ?? 20;
    const size = (metres / links.metresPerUnit) * scale;
    write(metres < 1000 ? `${metres} m` : `${metres / 1000} km`, [8 + size / 2, h - 2], "#566070");
    pen.fillRect(8, h - 7, size, 2);
  }
}

const drawCards = () => document.querySelectorAll(".cards canvas").forEach((one, i) => drawCard(one, links.cards[i]));
addEventListener("resize", drawCards);
drawCards();
