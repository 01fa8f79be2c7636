// One metric's chart, with a line for each run and a mark where each attempt began.

import { element } from "./page.js";
import uPlot from "./uplot.js";

const HEIGHT = 198;
const FONT = "12px Inter, system-ui, sans-serif";
const FEW_POINTS = 40;

function short(value) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e9)) return Number(value.toPrecision(3)).toExponential();
  return String(size >= 1000 ? Math.round(value) : Number(value.toPrecision(4)));
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const tick = (value) => (Math.abs(value) >= 1e4 && Math.abs(value) < 1e15 ? COMPACT.format(value) : short(value));

// A canvas knows neither variables nor light-dark(), so the style sheet is asked.
function colour(className) {
  const probe = document.body.appendChild(element("span", className));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

// uPlot would look for ever for ticks between two numbers that are almost equal.
function widened(low, high, margin) {
  const size = Math.max(Math.abs(low), Math.abs(high));
  const room = high - low > Math.max(size * 1e-6, 1e-15) ? (high - low) * margin : Math.max(size * 0.05, 1e-9);
  return [low - room, high + room];
}

// The lowest tick of a logarithmic axis is the axis's own end.
function toOneDigit(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return Number((Math.max(Math.floor(value / unit), 1) * unit).toPrecision(1));
}

export class Chart {
  constructor() {
    this.title = element("h3", "");
    this.readout = element("p", "readout");
    this.area = element("div", "plot");
    this.node = element("figure", "chart");
    const caption = element("figcaption", "");
    caption.append(this.title, this.readout);
    this.node.append(caption, this.area);
    this.area.role = "img";
    this.resizer = new ResizeObserver(() => this.plot?.setSize(this.size()));
    this.resizer.observe(this.area);
  }

  size() {
    return { width: this.area.clientWidth, height: HEIGHT };
  }

  update(chart, { logScale, theme }) {
    this.chart = chart;
    this.lines = chart.runs.flatMap((run) => run.stretches.map((table) => ({ run, table })));
    const values = this.lines.flatMap(({ table }) => table[1]);
    const isLog = logScale && values.every((value) => value > 1e-20);
    const data = uPlot.join(this.lines.map(({ table }) => inOrder(table)));
    const layout = JSON.stringify([this.lines.map(({ run }) => run.place), isLog, theme]);
    this.title.textContent = chart.name;
    this.node.dataset.points = values.length;
    this.area.ariaLabel = `${chart.name} by ${chart.axis}, last ${chart.runs.map((run) => run.last).join(", ")}`;
    if (layout === this.layout) {
      this.plot.setData(data, !this.isZoomed);
      if (this.isZoomed) this.plot.redraw();
    } else {
      this.layout = layout;
      this.isZoomed = false;
      this.plot?.destroy();
      this.plot = new uPlot(this.options(isLog), data, this.area);
      this.plot.over.addEventListener("dblclick", () => (this.isZoomed = false));
    }
    this.read();
  }

  options(isLog) {
    const grid = { stroke: colour("grid-ink"), width: 1 };
    const axis = { stroke: colour("quiet"), font: FONT, grid, ticks: { show: false }, gap: 4 };
    const values = (_, splits) => splits.map((value) => (value === null ? "" : tick(value)));
    const series = this.lines.map(({ run }) => {
      const stroke = colour(`run${run.place}`);
      const show = (plot) => plot.data[0].length <= FEW_POINTS;
      return { stroke, width: 1.5, spanGaps: true, points: { show, size: 4, fill: stroke } };
    });
    const linear = { range: (_, low, high) => widened(low, high, 0.06) };
    const logarithmic = { distr: 3, range: (_, low, high) => [toOneDigit(low), high * 1.1] };
    return {
      ...this.size(),
      // Room for the labels of attempts, and for half of the last tick.
      padding: [16, 22, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false } },
      scales: { x: { time: false, range: (_, low, high) => widened(low, high, 0) }, y: isLog ? logarithmic : linear },
      axes: [
        { ...axis, size: 24, space: 60, values },
        { ...axis, size: 54, values },
      ],
      series: [{}, ...series],
      hooks: {
        draw: [(plot) => this.markRestarts(plot)],
        setCursor: [() => this.read()],
        setSelect: [() => (this.isZoomed = true)],
      },
    };
  }

  markRestarts({ ctx, bbox, valToPos }) {
    const ratio = uPlot.pxRatio;
    let labelsEnd = 0;
    ctx.save();
    ctx.font = FONT.replace("12", 11 * ratio);
    ctx.textAlign = "left";
    ctx.textBaseline = "bottom";
    ctx.lineWidth = ratio;
    ctx.setLineDash([3 * ratio, 3 * ratio]);
    for (const run of this.chart.runs) {
      ctx.strokeStyle = ctx.fillStyle = colour(this.chart.runs.length > 1 ? `run${run.place}` : "quiet");
      for (const [position, label] of run.restarts) {
        const x = Math.round(valToPos(position, "x", true));
        if (x < bbox.left || x > bbox.left + bbox.width) continue;
        ctx.beginPath();
        ctx.moveTo(x, bbox.top);
        ctx.lineTo(x, bbox.top + bbox.height);
        ctx.stroke();
        const width = ctx.measureText(label).width + 4 * ratio;
        const start = x + width > bbox.left + bbox.width ? x - width : x;
        if (start < labelsEnd) continue;
        ctx.fillText(label, start, bbox.top - ratio);
        labelsEnd = start + width;
      }
    }
    ctx.restore();
  }

  // The values under the pointer, or else the last ones.
  read() {
    const left = this.plot?.cursor.left ?? -1;
    const index = left < 0 ? null : this.plot.posToIdx(left);
    const position = index === null ? null : this.plot.data[0][index];
    const where = position === null ? `by ${this.chart.axis}, last` : `${this.chart.axis} ${Number(position.toFixed(3))}`;
    const values = this.chart.runs.map((run) =>
      element("b", `run${run.place}`, position === null ? run.last : valueAt(run, position)),
    );
    this.readout.replaceChildren(element("span", "quiet", `${where}:`), ...values);
  }

  remove() {
    this.resizer.disconnect();
    this.plot?.destroy();
    this.node.remove();
  }
}

// Ranks that share a log may print their steps a little out of order.
function inOrder([positions, values]) {
  const order = [...positions.keys()].sort((a, b) => positions[a] - positions[b]);
  return [order.map((index) => positions[index]), order.map((index) => values[index])];
}

// Where two attempts overlap, the later one counts.
function valueAt(run, position) {
  const stretch = run.stretches.findLast(([positions]) => positions[0] <= position && position <= positions.at(-1));
  if (!stretch) return "–";
  const [positions, values] = stretch;
  return short(values[positions.findLastIndex((each) => each <= position)]);
}
