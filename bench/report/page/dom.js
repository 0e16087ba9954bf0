// Elements and tables. Text reaches the page only as text nodes, so that it stays text. The program
// has put every measured number into words, in fields named `text`; only counts are formatted here.

const data = JSON.parse(document.getElementById("data").textContent);

/** `spec` is a tag with classes, as "p.faint". A first argument that is a plain object holds
 *  attributes and handlers. Children that are null, false or "" are left out. */
function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== "") element.append(child);
  }
  return element;
}

const countText = (count) => count?.toLocaleString("en-US");
const quantity = (count, noun) => `${countText(count)} ${noun}${count === 1 ? "" : "s"}`;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const explained = (text) => h("p.faint", text);

/** Null without content, so that a section without data is left out. */
function section(id, title, ...content) {
  return content.flat(Infinity).some(Boolean) ? h("section", { id }, h("h2", title), content) : null;
}

function showPage(header, sections) {
  const shown = sections.filter(Boolean);
  const links = shown
    .filter((s) => s.querySelector("h2"))
    .map((s) => h("a", { href: `#${s.id}` }, s.querySelector("h2").textContent));
  document.querySelector("main").append(h("header", header, h("nav", links)), ...shown);
}

/** A fold whose content is made when it is first opened. */
function fold(summary, makeContent, open = false) {
  const element = h("details", { open }, h("summary", summary), open && makeContent());
  element.ontoggle = () => element.children.length === 1 && element.append(h("div", makeContent()));
  return element;
}

/** The first items, and a button for as many again. */
function firstOf(items, count, render, container) {
  let shown = 0;
  const more = h("button", { onclick: () => show(Math.max(count, 100)) });
  function show(added) {
    container.append(...items.slice(shown, shown + added).map((item, i) => render(item, shown + i)));
    shown = Math.min(shown + added, items.length);
    more.textContent = `Show more (${countText(items.length - shown)} left)`;
    more.hidden = shown === items.length;
  }
  show(count);
  return more;
}

function codeBlock(text) {
  const copy = () => navigator.clipboard.writeText(text);
  return h("div.code", h("code", text), h("button", { onclick: copy }, "Copy"));
}

function factsTable(facts) {
  const rows = facts.filter(([, value]) => value != null && value !== "");
  if (!rows.length) return null;
  return h("table.facts", rows.map(([name, value]) => h("tr", h("th", name), h("td", value))));
}

/** A column is {title, cell(item), kind}, where `kind` is a class: "number", "whole" or "long". */
const cellSpec = (tag, column) => (column.kind ? `${tag}.${column.kind}` : tag);
const cellsOf = (columns, item) => columns.map((c) => h(cellSpec("td", c), c.cell(item)));

function table(columns, items) {
  const body = h("tbody");
  const head = h("thead", h("tr", columns.map((c) => h(cellSpec("th", c), c.title))));
  const more = firstOf(items, 100, (item) => h("tr", cellsOf(columns, item)), body);
  return [h("div.scroll", h("table", head, body)), more];
}

const breakable = (id) => id.split("/").map((part, i) => [i > 0 && "/", h("wbr"), part]);

/** A table that the program has put into words. `backendCell` draws the name of a backend. */
function plainTable({ columns, rows }, backendCell = breakable) {
  const isLong = (i) => rows.some((row) => row[i].length > 28);
  const columnOf = ({ title, numeric, backend }, i) => ({
    title,
    kind: numeric ? "number" : isLong(i) ? "long" : "whole",
    cell: (row) => (backend ? backendCell : breakable)(row[i]),
  });
  return table(columns.map(columnOf), rows);
}

/** Columns also have value(item) to sort by, and a row opens to detailOf(item).
 *  Returns the element, and show(items), which replaces the rows. */
function sortableTable(columns, detailOf) {
  const collator = new Intl.Collator("en", { numeric: true });
  const body = h("tbody");
  const footer = h("p");
  let [items, column, direction] = [[], null, 1];

  function compare([a], [b]) {
    if (a == null || b == null) return (a == null) - (b == null);
    return direction * (typeof a === "number" ? a - b : collator.compare(a, b));
  }
  function toggle(row, item) {
    const open = row.ariaExpanded === "false";
    row.ariaExpanded = String(open);
    if (!open) return row.nextSibling.remove();
    row.after(h("tr.detail", h("td", { colspan: columns.length }, h("div", detailOf(item)))));
  }
  function rowOf(item) {
    const row = h("tr", { tabindex: 0, "aria-expanded": "false" }, cellsOf(columns, item));
    row.onclick = () => toggle(row, item);
    row.onkeydown = (event) => event.key === "Enter" && toggle(row, item);
    return row;
  }
  function show(chosen) {
    items = chosen;
    const sorted = column
      ? items.map((item) => [column.value(item), item]).sort(compare).map(([, item]) => item)
      : items;
    body.replaceChildren();
    footer.replaceChildren(firstOf(sorted, 100, rowOf, body));
  }
  const heads = columns.map((c) => h(cellSpec("th", c), h("button", c.title)));
  heads.forEach((head, i) => {
    head.onclick = () => {
      direction = column === columns[i] ? -direction : 1;
      column = columns[i];
      for (const other of heads) other.removeAttribute("aria-sort");
      head.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      show(items);
    };
  });
  const grid = h("table.sortable", h("thead", h("tr", heads)), body);
  return { element: h("div", h("div.scroll", grid), footer), show, body };
}

