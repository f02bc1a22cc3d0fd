import {
  ArcElement,
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  type ChartConfiguration,
  DoughnutController,
  Filler,
  Legend,
  LinearScale,
  LineController,
  LineElement,
  PointElement,
  ScatterController,
  Tooltip,
} from "chart.js";
import { useEffect, useRef } from "preact/hooks";
import { theme } from "../shell/theme";

Chart.register(
  ArcElement,
  BarController,
  BarElement,
  CategoryScale,
  DoughnutController,
  Filler,
  Legend,
  LinearScale,
  LineController,
  LineElement,
  PointElement,
  ScatterController,
  Tooltip,
);

const COLOURS = ["#14a392", "#6478f0", "#eda12f", "#e0607e", "#9a6be0", "#3aa9e0", "#84b83c", "#8a94a3"];
const colour = (index: number) => COLOURS[index % COLOURS.length];

export type PlotKind = "Bar" | "Line" | "Area" | "Scatter" | "Pie";

export interface PlotData {
  labels: string[];
  series: { name: string; values: (number | null)[] }[];
}

interface Props {
  label: string;
  kind: PlotKind;
  /** The chart is drawn anew when this is another object. */
  data: PlotData;
  format?: (value: number) => string;
  /** The labels are names, not times or numbers. */
  hasNames?: boolean;
}

const TYPES = { Bar: "bar", Line: "line", Area: "line", Scatter: "scatter", Pie: "doughnut" } as const;

function configure({ kind, data, format, hasNames }: Props, style: CSSStyleDeclaration): ChartConfiguration {
  const isPie = kind === "Pie";
  const datasets = data.series.slice(0, isPie ? 1 : undefined).map(({ name, values }, index) => ({
    label: name,
    data: kind === "Scatter" ? values.map((y, row) => ({ x: Number(data.labels[row]), y: y ?? Number.NaN })) : values,
    backgroundColor: isPie ? COLOURS : `${colour(index)}${kind === "Area" ? "30" : ""}`,
    borderColor: isPie ? style.getPropertyValue("--surface") : colour(index),
    borderWidth: kind === "Bar" ? 0 : 2,
    borderRadius: 3,
    maxBarThickness: 64,
    pointRadius: kind === "Scatter" || values.length <= 40 ? 2 : 0,
    fill: kind === "Area",
  }));
  const grid = { color: style.getPropertyValue("--line") };
  // A time left out can be told from its neighbours. A name cannot, so names are slanted until they fit.
  const ticks = hasNames ? { maxRotation: 60, autoSkipPadding: 0 } : { maxRotation: 0, autoSkipPadding: 16 };
  const scales = {
    x: { grid: { ...grid, display: kind === "Scatter" }, border: grid, ticks },
    y: {
      grid,
      border: { display: false },
      beginAtZero: kind === "Bar" || kind === "Area",
      ticks: { maxTicksLimit: 6, ...(format && { callback: (value: unknown) => format(Number(value)) }) },
    },
  };
  return {
    type: TYPES[kind],
    data: { labels: data.labels, datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: isPie || kind === "Scatter" ? { mode: "nearest" } : { mode: "index", intersect: false },
      scales: isPie ? {} : scales,
      plugins: {
        legend: {
          display: isPie || datasets.length > 1,
          position: isPie ? "right" : "bottom",
          labels: { boxWidth: 12 },
        },
        tooltip: format ? { callbacks: { label: (item) => `${item.dataset.label}: ${format(Number(item.raw))}` } } : {},
      },
    },
  };
}

export function Plot(props: Props) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const themeName = theme.use();
  useEffect(() => {
    if (!canvas.current) return;
    const style = getComputedStyle(document.body);
    Chart.defaults.color = style.getPropertyValue("--muted");
    Chart.defaults.font.family = style.fontFamily;
    const chart = new Chart(canvas.current, configure(props, style));
    return () => chart.destroy();
  }, [props.kind, props.data, props.format, props.hasNames, themeName]);
  return (
    <div class="plot" role="img" aria-label={props.label}>
      <canvas ref={canvas} />
    </div>
  );
}
