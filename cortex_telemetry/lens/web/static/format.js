// Figures as people read them. Times are UTC, as in the bill.

function numberFormat(options) {
  return new Intl.NumberFormat("en-US", options).format;
}

const DOLLARS = { style: "currency", currency: "USD" };
const dollarsAndCents = numberFormat(DOLLARS);
const fractionOfDollar = numberFormat({ ...DOLLARS, minimumFractionDigits: 4, maximumFractionDigits: 4 });
const fractionOfCent = numberFormat({ ...DOLLARS, maximumSignificantDigits: 2 });
const tenthsOfPercent = numberFormat({ style: "percent", maximumFractionDigits: 1 });
const threeDigits = numberFormat({ maximumSignificantDigits: 3 });

export const count = numberFormat({});
export const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 3 });
export const score = numberFormat({ maximumSignificantDigits: 6 });

export function percent(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : tenthsOfPercent(share);
}

/** For the marks on an axis. */
export function roundMoney(amount) {
  if (Number.isInteger(amount)) return `$${compact(amount)}`;
  return amount === Number(amount.toFixed(2)) ? dollarsAndCents(amount) : `$${score(amount)}`;
}

/** Amounts arrive as exact decimal strings. They are rounded for display here, and never added up. */
export function money(amount) {
  const size = Math.abs(amount);
  if (size === 0 || size >= 10) return dollarsAndCents(amount);
  return size >= 0.001 ? fractionOfDollar(amount) : fractionOfCent(amount);
}

const UNITS = [
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
  ["ms", 1],
  ["µs", 0.001],
];

export function timeUnit(milliseconds) {
  return UNITS.find(([, each]) => milliseconds >= each * 0.9995) ?? UNITS.at(-1);
}

export function duration(milliseconds) {
  if (milliseconds === 0) return "0";
  const [unit, size] = timeUnit(milliseconds);
  return `${threeDigits(milliseconds / size)} ${unit}`;
}

export function timestamp(milliseconds) {
  return new Date(milliseconds).toISOString().slice(0, 19).replace("T", " ");
}

export function plural(amount, noun) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** Round values from `least` to `most`, at most `wanted` steps apart. */
export function ticks(least, most, wanted) {
  const rough = (most - least) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(least / step);
  const length = Math.ceil(most / step) - first + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}
