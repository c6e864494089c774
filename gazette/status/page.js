"use strict";
// Names and content only ever become text nodes.

const POLL_MS = 2000;
const SAMPLES = 60;
const $ = (selector) => document.querySelector(selector);
const pages = { shards: 0, journals: 0 };
const samples = new Map();
let selected = null;
let generation = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(text, className, action) {
  const made = element("button", className, text);
  made.addEventListener("click", action);
  return made;
}

// Leaves unchanged content alone, so that a selection or a click survives a poll.
function fill(parent, children) {
  const old = [...parent.children];
  children.forEach((child, i) => {
    if (!old[i]) parent.append(child);
    else if (!old[i].isEqualNode(child)) old[i].replaceWith(child);
  });
  old.slice(children.length).forEach((child) => child.remove());
}

const cell = (content, className) => element("td", className, content);
const row = (...cells) => element("tr", "", ...cells);
const count = (n) => (n === null ? "–" : Math.round(n).toLocaleString("en"));

function size(bytes) {
  if (bytes === null) return "–";
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

function remarks(texts, className, columns) {
  return texts.filter(Boolean).map((text) => {
    const wide = cell(element("pre", className, text));
    wide.colSpan = columns;
    return element("tr", "remark", wide);
  });
}

async function get(route, parameters) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`${location.pathname}/${route}?${new URLSearchParams(parameters)}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
  });
  if (response.ok) return response.json();
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

function chart(series) {
  const now = performance.now() / 1000;
  const past = samples.get(series.title) ?? { points: [] };
  if (series.kind === "gauge") past.points.push(series.value);
  else if (past.time) past.points.push(Math.max(0, series.value - past.value) / (now - past.time));
  samples.set(series.title, { points: past.points.slice(-SAMPLES), value: series.value, time: now });

  const points = samples.get(series.title).points;
  const peak = Math.max(0, ...points);
  const show = (n) => (series.unit === "bytes" ? size(n) : count(n)) + (series.kind === "gauge" ? "" : "/s");
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("viewBox", `0 -5 ${Math.max(points.length - 1, 10)} 110`);
  svg.setAttribute("preserveAspectRatio", "none");
  const line = svg.appendChild(document.createElementNS(svg.namespaceURI, "polyline"));
  line.setAttribute("points", points.map((n, i) => `${i},${100 - (100 * n) / (peak || 1)}`).join(" "));
  const latest = element("span", "figure", points.length ? show(points.at(-1)) : "–");
  return element("div", "card", element("b", "", series.title), latest, element("span", "quiet", `peak ${show(peak)}`), svg);
}

function zones(members) {
  const byZone = new Map();
  for (const member of members) {
    const holds = `${member.primaries} primary, ${member.replicas} other${member.exiting ? ", exiting" : ""}`;
    const line = element("div", "", member.id, element("span", "quiet", ` ${member.endpoint} · ${holds}`));
    byZone.set(member.zone, [...(byZone.get(member.zone) ?? []), line]);
  }
  return [...byZone].map(([zone, lines]) => element("div", "card", element("b", "", `Zone ${zone}`), ...lines));
}

function replica(each) {
  const healthy = each.code === "PRIMARY" || each.code === "STANDBY";
  const state = (healthy ? "" : ` ${each.code}`) + (each.log_lag ? `, ${size(each.log_lag)} behind` : "");
  return element("div", each.code === "FAILED" ? "bad" : healthy ? "" : "warn", each.member + state);
}

const none = () => element("span", "bad", "none");

function shardRows(shard) {
  return [
    row(
      cell(shard.id),
      cell(shard.primary ? replica(shard.primary) : none()),
      element("td", "", ...shard.standbys.map(replica)),
      cell(size(shard.lag), "n"),
    ),
    ...remarks(shard.errors, "bad", 4),
    ...remarks(shard.notes, "warn", 4),
  ];
}

function journalRows(journal) {
  return [
    row(
      cell(button(journal.name, "link", () => showJournal(journal.name))),
      cell(journal.primary ?? none()),
      cell(journal.replicas.join(", ")),
      cell(count(journal.head), "n"),
      cell(count(journal.fragments), "n"),
    ),
    ...remarks([journal.problem], "warn", 5),
  ];
}

function table(name, listing, rowsOf) {
  $(`#${name}`).hidden = !listing;
  if (!listing) return;
  const { number, last, total } = listing.page;
  const turn = (text, step, possible) => {
    const made = button(text, "", () => {
      pages[name] += step;
      poll();
    });
    made.disabled = !possible;
    return made;
  };
  pages[name] = number;
  const summary = element("span", "", `${count(total)} in all${last ? `, page ${number + 1} of ${last + 1}` : ""}`);
  fill($(`#${name} nav`), last ? [summary, turn("Previous", -1, number > 0), turn("Next", 1, number < last)] : [summary]);
  fill($(`#${name} tbody`), listing.rows.flatMap(rowsOf));
}

async function showJournal(name) {
  selected = name;
  const found = await get("journal", { name }).catch((error) => ({ fragments: [], lines: [], remark: error.message }));
  if (name !== selected) return;
  $("#detail").hidden = false;
  $("#detail h2").textContent = `Latest in ${name}`;
  $("#detail p").textContent = found.remark;
  $("#detail pre").textContent = found.lines.join("\n");
  const when = (seconds) => (seconds ? new Date(seconds * 1000).toLocaleString() : "not listed yet");
  fill($("#detail tbody"), found.fragments.map((f) =>
    row(cell(count(f.begin), "n"), cell(size(f.end - f.begin), "n"), cell(f.codec), cell(when(f.persisted_at)))));
  $("#detail").scrollIntoView({ block: "nearest" });
}

function render(overview) {
  document.title = $("#title").textContent = overview.title;
  fill($("#charts"), overview.series.map(chart));
  fill($("#members"), zones(overview.members));
  table("shards", overview.shards, shardRows);
  table("journals", overview.journals, journalRows);
}

// A new call replaces the one before, whose answer and timer are then ignored.
async function poll() {
  const mine = ++generation;
  const outcome = await get("overview", { ...pages, filter: $("#filter").value }).catch((error) => error);
  if (mine !== generation) return;
  const failed = outcome instanceof Error;
  $("#problem").hidden = !failed;
  $("#login").hidden = outcome.status !== 401;
  if (failed) $("#problem").textContent = `Not up to date: ${outcome.message}`;
  else render(outcome);
  if (!failed || outcome.status === 401) $("#main").hidden = failed;
  setTimeout(() => mine === generation && poll(), POLL_MS);
}

$("#filter").addEventListener("input", () => {
  pages.shards = pages.journals = 0;
  poll();
});
$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  poll();
});
$("#refresh").addEventListener("click", () => showJournal(selected));
poll();
