// Polls the server and draws its answer. All that the reader has chosen is in the address.

const POLL_MS = 2000;
const STALE_MS = 2 * POLL_MS + 1500;
const GIVE_UP_MS = 12000;
const SAMPLES = 60;
const TOKEN = /^[\w.=-]{1,8000}$/;
const samples = new Map();
let generation = 0;
let answeredAt = performance.now();
let latest = null;
let failure = null;
let opened = null;

const chosen = (name) => new URLSearchParams(location.search).get(name) ?? "";
const pageNumber = (name) => (/^[1-9]\d{0,8}$/.test(chosen(name)) ? chosen(name) - 1 : 0);

function addressWith(changes) {
  const parameters = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") parameters.delete(name);
    else parameters.set(name, value);
  }
  return `${location.pathname}?${parameters}`.replace(/\?$/, "");
}

// The choice is applied to the address as it is at the click, which may be newer than `href`.
const link = (text, changes) =>
  having(element("a", "", text), { href: addressWith(changes), "data-choice": JSON.stringify(changes) });

const token = () => (TOKEN.test(sessionStorage.getItem("token") ?? "") ? sessionStorage.getItem("token") : "");

async function get(route, parameters) {
  const response = await fetch(`${location.pathname}/${route}?${new URLSearchParams(parameters)}`, {
    headers: token() ? { Authorization: `Bearer ${token()}` } : {},
    signal: AbortSignal.timeout(GIVE_UP_MS),
  });
  if (response.ok) return response.json();
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

// A point is null where nothing is known, and the line has a gap there.
function sample(series) {
  const time = performance.now() / 1000;
  const past = samples.get(series.title) ?? { points: [] };
  const rate = past.time && series.value >= past.value ? (series.value - past.value) / (time - past.time) : null;
  const point = series.unknown ? null : series.kind === "gauge" ? series.value : rate;
  samples.set(series.title, { points: [...past.points, point].slice(-SAMPLES), value: series.value, time });
}

function breakLines() {
  for (const [title, { points, time }] of samples) if (time) samples.set(title, { points: [...points, null] });
}

function chart(series) {
  const points = samples.get(series.title).points;
  const peak = Math.max(0, ...points);
  const format = { bytes: size, messages: count, seconds: duration }[series.unit];
  const show = (n) => format(n) + (n === null || series.kind === "gauge" ? "" : "/s");
  const d = points.map((n, i) =>
    (n === null ? "" : `${(points[i - 1] ?? null) === null ? "M" : "L"}${i},${100 - (100 * n) / (peak || 1)}`)).join("");
  const viewBox = `0 -5 ${Math.max(points.length - 1, 10)} 110`;
  const rest = series.value ? `; ${show(series.value)} in the others` : "";
  const remark = series.unknown ? `for ${count(series.unknown)} of the shards${rest}` : `peak ${show(peak)}`;
  return element("div", "card",
    element("b", "", series.title),
    element("span", points.at(-1) === null ? "figure warn" : "figure", show(points.at(-1))),
    element("span", "quiet", remark),
    shape("svg", { viewBox, preserveAspectRatio: "none" }, shape("path", { d })));
}

const name = (content) => element("span", "name", content);
const cell = (label, className, ...content) => having(element("td", className, ...content), { "data-label": label });
const row = (key, ...cells) => keyed(key, element("tr", "", ...cells));
const none = () => element("span", "bad", latest.problem ? UNKNOWN : "none");

function remark(key, className, ...content) {
  const wide = having(element("td", "", element("pre", className, ...content)), { colspan: 5 });
  return keyed(key, element("tr", "remark", wide));
}

function zones(members) {
  const byZone = new Map();
  for (const member of members) {
    const holds = `${member.primaries} primary, ${member.replicas} other${member.exiting ? ", exiting" : ""}`;
    const line = element("div", "", name(member.id), " ", element("span", "quiet", name(member.endpoint), ` · ${holds}`));
    byZone.set(member.zone, [...(byZone.get(member.zone) ?? []), line]);
  }
  return [...byZone].map(([zone, lines]) => element("div", "card", element("b", "", `Zone ${zone}`), ...lines));
}

function replica(each) {
  const healthy = each.code === "PRIMARY" || each.code === "STANDBY";
  const state = (healthy ? "" : ` ${each.code}`) + (each.log_lag ? `, ${size(each.log_lag)} behind` : "");
  return element("div", each.code === "FAILED" ? "bad" : healthy ? "" : "warn", name(each.member), state);
}

function shardRows(shard) {
  const doubt = (value) => (value === null ? "n warn" : "n");
  const about = `about ${shard.id}`;
  return [
    row(shard.id,
      cell("", "", name(shard.id), ...(shard.keys ? [element("div", "", shard.keys)] : [])),
      cell("Primary", "", shard.primary ? replica(shard.primary) : none()),
      cell("Standbys", "", ...shard.standbys.map(replica)),
      cell("Busy", doubt(shard.busy), shard.busy === null ? UNKNOWN : `${count(100 * shard.busy)}%`),
      cell("Lag", doubt(shard.lag), size(shard.lag)),
      cell("Wait", doubt(shard.lag_seconds), duration(shard.lag_seconds))),
    ...(shard.place ? [remark(`place of ${shard.id}`, "", link("Show the message", shard.place))] : []),
    ...(shard.remedy ? [remark(`remedy of ${shard.id}`, "", shard.remedy)] : []),
    ...shard.notes.map((text) => remark(about, "warn", text)),
    ...shard.errors.map((text) => remark(about, "bad", text)),
  ];
}

function journalRows(journal) {
  return [
    row(journal.name,
      cell("", "", name(link(journal.name, { journal: journal.name, offset: "" }))),
      cell("Primary", "", journal.primary ? name(journal.primary) : none()),
      cell("Other replicas", "", ...journal.replicas.flatMap((each, i) => [i ? ", " : "", name(each)])),
      cell("Head", "n", count(journal.head)),
      cell("Fragments", "n", count(journal.fragments))),
    ...(journal.problem ? [remark(`about ${journal.name}`, "warn", journal.problem)] : []),
  ];
}

function table(id, listing, rowsOf) {
  $(`#${id}`).hidden = !listing;
  if (!listing) return;
  const { number, last, total } = listing.page;
  const turn = (text, to) => (0 <= to && to <= last ? [keyed(text, link(text, { [id]: to ? to + 1 : "" }))] : []);
  const summary = element("span", "", `${count(total)} in all${last ? `, page ${number + 1} of ${last + 1}` : ""}`);
  fill($(`#${id} nav`), [summary, ...turn("Previous", number - 1), ...turn("Next", number + 1)]);
  fill($(`#${id} tbody`), listing.rows.flatMap(rowsOf));
}

async function showJournal() {
  const [journal, offset] = [chosen("journal"), chosen("offset")];
  const mine = (opened = { journal, offset });
  $("#detail").hidden ||= !journal;
  if (!journal) return;
  const found = await get("journal", offset ? { name: journal, offset } : { name: journal })
    .catch((error) => ({ fragments: [], lines: [], remark: error.message }));
  if (mine !== opened) return;
  $("#detail").hidden = false;
  $("#detail h2").textContent = offset ? `${journal} from offset ${offset}` : `Latest in ${journal}`;
  $("#detail p").textContent = found.remark;
  fill($("#lines"), found.lines.map((line, i) => element("pre", offset && !i ? "marked" : "", line)));
  const when = (seconds) => (seconds ? new Date(seconds * 1000).toLocaleString() : "not listed yet");
  fill($("#detail tbody"), found.fragments.map((f) =>
    row(f.begin, cell("Fragment from", "n", count(f.begin)), cell("Size", "n", size(f.end - f.begin)),
      cell("Codec", "", f.codec), cell("Persisted", "", when(f.persisted_at)))));
  $("#detail").scrollIntoView({ block: "nearest" });
}

// Runs on its own clock too, since a server that hangs gives nothing to react to.
function showFreshness() {
  const age = performance.now() - answeredAt;
  const cause = failure?.message ?? (age > STALE_MS ? "the server does not answer" : "");
  const since = latest ? ` The rest of this page is ${duration(age / 1000)} old.` : "";
  const refused = failure?.status === 401 || failure?.status === 403;
  const problem = refused ? cause : cause ? `Not up to date: ${cause}.${since}` : latest?.problem ?? "";
  if ($("#problem").textContent !== problem) $("#problem").textContent = problem;
  $("#problem").hidden = !problem;
  $("#login").hidden = !refused;
  $("#logout").hidden = !token();
  $("#main").hidden = refused || !latest;
  $("#main").classList.toggle("stale", Boolean(cause));
  document.title = (problem ? "⚠ " : "") + (latest?.title ?? "Gazette");
  if (!latest) return;
  if (cause) breakLines();
  fill($("#charts"), latest.series.map(chart));
  fill($("#picture div"), picture(cause ? [] : latest.stages));
  $("#picture").hidden = !$("#picture svg");
}

// A new call replaces the one before, whose answer and timer are then ignored.
async function poll() {
  const mine = ++generation;
  const wanted = { filter: chosen("filter"), shards: pageNumber("shards"), journals: pageNumber("journals") };
  const outcome = await get("overview", wanted).catch((error) => error);
  if (mine !== generation) return;
  failure = outcome instanceof Error ? outcome : null;
  if (!failure) {
    [latest, answeredAt] = [outcome, performance.now()];
    latest.series.forEach(sample);
    $("#title").textContent = latest.title;
    fill($("#members"), zones(latest.members));
    table("shards", latest.shards, shardRows);
    table("journals", latest.journals, journalRows);
  }
  showFreshness();
  if (!failure && (opened?.journal !== chosen("journal") || opened?.offset !== chosen("offset"))) showJournal();
  setTimeout(() => mine === generation && poll(), POLL_MS);
}

function followAddress() {
  $("#filter").value = chosen("filter");
  poll();
}

function useToken(text) {
  sessionStorage.setItem("token", text);
  $("#token").value = $("#mispasted").textContent = "";
  opened = null;
  poll();
}

document.addEventListener("click", (event) => {
  const choice = event.target.closest("a")?.dataset.choice;
  if (!choice || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const changes = JSON.parse(choice);
  history.pushState(null, "", addressWith(changes));
  if ("journal" in changes) showJournal();
  else poll();
});
$("#filter").addEventListener("input", () => {
  history.replaceState(null, "", addressWith({ filter: $("#filter").value, shards: "", journals: "" }));
  poll();
});
$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = $("#token").value.replace(/^\W*(Authorization:\s*)?Bearer\s|["'\s]/gi, "");
  if (TOKEN.test(text)) return useToken(text);
  $("#token").value = "";
  $("#mispasted").textContent = "That is no token, which has only letters, digits and . _ -";
});
$("#logout").addEventListener("click", () => useToken(""));
$("#refresh").addEventListener("click", showJournal);
addEventListener("popstate", followAddress);
setInterval(showFreshness, 500);
followAddress();
