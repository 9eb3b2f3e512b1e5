// Keeps the page current, sends its forms, and keeps what is typed.

import { loadPage, parsePage, request, scrollToStart } from "./session.js";

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const TYPED = "form[id] textarea, form[id] select, form[id] input:not([type]), textarea[form]";
const SILENCE_MS = 5000; // the server sends a tick each second
const SETTLE_MS = 1000; // a finger that was on its way to one button must not press another
const CLOCK_MS = 15000; // a page with no live pane still has durations to bring up to date

// What is typed is stored by form and field, until that form has been sent.

const draftKey = (field) => `${field.getAttribute("form") ?? idOf(field.form)} ${field.name}`;
const draftKeys = (formId) => Object.keys(sessionStorage).filter((key) => key.startsWith(`${formId} `));

function saveDraft(field) {
  // The version that an edit began from is part of its draft, so that the draft cannot overwrite a newer one.
  for (const each of [field, field.form?.elements.shown]) if (each) sessionStorage.setItem(draftKey(each), each.value);
}

function restoreDrafts(root) {
  for (const field of $$(`${TYPED}, [name=shown]`, root)) field.value = sessionStorage.getItem(draftKey(field)) ?? field.value;
}

function dropDrafts(formId) {
  for (const key of draftKeys(formId)) for (const each of [key, `code ${key}`]) sessionStorage.removeItem(each);
}

function showStateOfEdit() {
  const form = $("#editor form");
  if (!form) return;
  $("#unsaved").hidden = !draftKeys(idOf(form)).length;
  if ($("#conflict")) $("#conflict").hidden = $("#conflict").dataset.saved === form.elements.shown.value;
}

document.addEventListener("input", ({ target }) => {
  if (target.matches(TYPED)) saveDraft(target);
  showStateOfEdit();
  if (target.type === "search") {
    history.replaceState(null, "", `?${new URLSearchParams(new FormData(target.form))}`);
    refresh();
  }
});

// Updating in place. A node that stays keeps its focus, its scroll position and its text.
// A confirmation that is open stays as the person read it, and so does a diff that they may approve.

const idOf = (node) => node.getAttribute?.("id");
const hasTypedText = (node) => node.querySelectorAll && $$("textarea", node).some((field) => field.value);

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (old.dataset.change && old.dataset.change !== fresh.dataset.change) {
    old.classList.add("outdated");
  } else if (!old.matches("[data-keep], .confirm[open], textarea, input[type=search]") && !old.isEqualNode(fresh)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name === "open" || name === "disabled" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
      if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
      else old.removeAttribute(name);
    }
    updateChildren(old, fresh);
  }
}

function updateChildren(parent, fresh) {
  const withId = new Map([...parent.childNodes].filter(idOf).map((node) => [idOf(node), node]));
  const others = [...parent.childNodes].filter((node) => !idOf(node));
  const wanted = [...fresh.childNodes].map((node) => {
    const at = idOf(node) ? -1 : others.findIndex((other) => other.nodeName === node.nodeName);
    const old = at < 0 ? withId.get(idOf(node)) : others.splice(at, 1)[0];
    if (old) update(old, node);
    else if (node.querySelectorAll) restoreDrafts(node);
    return old ?? node;
  });
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes].filter((each) => !kept.has(each))) {
    if (hasTypedText(node)) node.classList.add("gone");
    else node.remove();
  }
  const focused = document.activeElement;
  let position = parent.firstChild;
  for (const node of wanted) {
    while (position && !kept.has(position)) position = position.nextSibling;
    if (node === position) position = position.nextSibling;
    else parent.insertBefore(node, position);
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

const decidingButtons = () => $$(".need button, .review button, #conflict button");
const heldButtons = new WeakMap();

function holdBriefly(button) {
  button.disabled = true;
  clearTimeout(heldButtons.get(button));
  heldButtons.set(button, setTimeout(() => (button.disabled = false), SETTLE_MS));
}

function updatePage(page) {
  const placeOf = (button) => `${Math.round(button.getBoundingClientRect().top)} ${button.value}`;
  const places = new Map(decidingButtons().map((button) => [button, placeOf(button)]));
  document.title = page.title;
  update(document.body, page.body);
  showStateOfEdit();
  decidingButtons().filter((button) => places.get(button) !== placeOf(button)).forEach(holdBriefly);
}

let isRefreshing = false;
let isOutdated = false;
let refreshedAt = Date.now();

async function refresh() {
  isOutdated = true;
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    while (isOutdated) {
      isOutdated = false;
      const response = await request($("main").dataset.refresh ?? location.href);
      const page = await parsePage(response);
      if (!response.ok) return say($("#error", page)?.textContent ?? response.statusText, "bad");
      updatePage(page);
    }
  } catch {
    $("#offline").hidden = false;
  } finally {
    isRefreshing = false;
    refreshedAt = Date.now();
  }
}

let connection;
let heardAt = 0;

// An `EventSource` could not send the token.
async function listen() {
  connection?.abort();
  if (document.hidden) return; // a browser allows only six connections to one server
  const { signal } = (connection = new AbortController());
  heardAt = Date.now();
  try {
    const response = await request("/events", { signal });
    if (!response.ok) return refresh(); // it was refused, and the page says why
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      heardAt = Date.now();
      $("#offline").hidden = true;
      if (read.value.includes("change") || "ticks" in $("main").dataset || heardAt - refreshedAt > CLOCK_MS) refresh();
    }
  } catch {
    if (signal.aborted) return;
  }
  heardAt = 0;
}

function keepListening() {
  listen();
  document.addEventListener("visibilitychange", listen);
  setInterval(() => {
    if (document.hidden || Date.now() - heardAt < SILENCE_MS) return;
    $("#offline").hidden = false;
    listen();
  }, 1000);
}

// Forms.

let toastTimer;

function say(message, tone = "") {
  Object.assign($("#toast"), { textContent: message, className: tone, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), tone ? 12000 : 5000);
}

async function post(url, fields) {
  const response = await request(url, { method: "POST", body: fields });
  if (response.headers.get("Content-Type").includes("json")) return { ...(await response.json()), ok: response.ok };
  const page = await parsePage(response);
  return { message: ($("#error", page) ?? page.body).textContent };
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  const fields = new URLSearchParams(new FormData(form, submitter));
  for (const key of draftKeys(idOf(form))) {
    const name = key.slice(idOf(form).length + 1); // a comment in a folded file has no field yet
    if (!fields.has(name)) fields.set(name, sessionStorage.getItem(key));
  }
  const failure = { message: "The server did not answer, so this may not have arrived. Your text is kept." };
  const result = await post(submitter?.getAttribute("formaction") ?? form.action, fields).catch(() => failure);
  form.ariaBusy = "false";
  if (!result.ok) {
    say(result.message, "bad");
    await refresh();
    return $("#conflict:not([hidden])")?.scrollIntoView();
  }
  dropDrafts(idOf(form));
  form.reset();
  form.closest("details.confirm")?.removeAttribute("open");
  if (result.location) {
    sessionStorage.setItem("toast", result.message);
    location.assign(result.location);
  } else {
    say(result.message);
    refresh();
  }
});

// The diff: comments on lines, and files that load when they come into view.
// A comment names the version of the diff that it was written on, so it can never point at other code.

const commentsForm = () => $("#diff")?.dataset.comments;
const canComment = () => Boolean(document.getElementById(commentsForm()));

function newCommentBox(name, label) {
  const box = Object.assign(document.createElement("textarea"), { name, rows: 2, placeholder: label, ariaLabel: label });
  box.setAttribute("form", commentsForm());
  box.value = sessionStorage.getItem(draftKey(box)) ?? "";
  return box;
}

function commentBox(line) {
  if (line.nextElementSibling?.matches("textarea")) return line.nextElementSibling;
  const name = `comment:${$("#diff").dataset.version}:${line.dataset.line}:${line.closest("[data-path]").dataset.path}`;
  const box = newCommentBox(name, `Comment on line ${Math.abs(line.dataset.line)}`);
  sessionStorage.setItem(`code ${draftKey(box)}`, $("code", line).textContent);
  box.addEventListener("blur", () => setTimeout(() => box.value || box.remove(), 200));
  line.after(box);
  return box;
}

function startComment(line) {
  const box = commentBox(line);
  box.focus({ preventScroll: true });
  const barTop = $("footer.review").getBoundingClientRect().top;
  if (box.getBoundingClientRect().bottom > barTop - 16) box.scrollIntoView({ block: "center" });
}

function draftComments() {
  return draftKeys(commentsForm()).flatMap((key) => {
    const [, name, version, line, path] = key.match(/^\S+ (comment:(.*?):(-?\d+):(.*))$/s) ?? [];
    const isEarlier = version !== $("#diff").dataset.version;
    return name && sessionStorage.getItem(key) ? [{ key, name, isEarlier, line, path }] : [];
  });
}

function restoreComments(file) {
  for (const { isEarlier, line, path } of draftComments()) {
    const row = !isEarlier && path === file.dataset.path && $(`[data-line="${line}"]`, file);
    if (row) commentBox(row);
  }
}

function restoreEarlierComments() {
  for (const { key, name, line, path } of draftComments().filter((comment) => comment.isEarlier)) {
    const place = `${path}:${Math.abs(line)}`;
    const code = Object.assign(document.createElement("pre"), { textContent: `${place}  ${sessionStorage.getItem(`code ${key}`)}` });
    $("#earlier-comments").append(code, newCommentBox(name, `Comment on ${place}`));
    $("#earlier-comments").hidden = false;
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".line > i") && canComment()) startComment(target.parentElement);
  if (target.matches("[data-show-new]")) {
    delete target.closest("[data-change]").dataset.change;
    refresh();
  }
  if (target.matches("[data-discard]")) {
    dropDrafts(target.dataset.discard);
    location.reload();
  }
});

const comesIntoView = new IntersectionObserver(
  async (entries) => {
    for (const { target: code } of entries.filter((entry) => entry.isIntersecting)) {
      comesIntoView.unobserve(code);
      const response = await request(code.dataset.source).catch(() => null);
      const html = response?.ok && (await response.text());
      if (!html && !$(".line", code)) code.textContent = "This file could not be loaded. Load the page again.";
      if (!html || code.contains(document.activeElement)) continue;
      code.innerHTML = html;
      restoreComments(code.parentElement);
    }
  },
  { rootMargin: "600px" },
);

// Keys.

function moveBy(step) {
  const rows = $$("[data-row], details[open] .line[data-line]");
  const at = rows.indexOf(document.activeElement.closest("[data-row], .line"));
  const firstInView = () => rows.find((row) => row.getBoundingClientRect().top > 60);
  const row = at < 0 ? firstInView() : rows[at + step];
  if (row?.matches(".line")) row.tabIndex = -1;
  row?.focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing) return;
  if (target.matches("input, textarea, select")) {
    if (key === "Escape") (target.previousElementSibling?.closest(".line") ?? target.closest("[data-row]"))?.focus();
    if (key === "Escape") target.blur();
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) target.form.requestSubmit($("button", target.form));
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const shortcut = $$("[data-key]").find((each) => each.dataset.key === key);
  if (key === "j" || key === "k") moveBy(key === "j" ? 1 : -1);
  else if (key === "?") $("#keys").showModal();
  else if (key === "Enter" && canComment() && target.matches(".line")) startComment(target);
  else if (key === "Enter" && target.matches(".need")) ($("textarea", target) ?? $("button, a", target))?.focus();
  else if (shortcut) shortcut.matches("a") ? shortcut.click() : shortcut.focus();
  else return;
  event.preventDefault();
});

if (await loadPage()) {
  restoreDrafts(document);
  showStateOfEdit();
  $$("[data-path]").forEach(restoreComments);
  restoreEarlierComments();
  for (const code of $$("[data-source]")) comesIntoView.observe(code);
  if (sessionStorage.getItem("toast")) say(sessionStorage.getItem("toast"));
  sessionStorage.removeItem("toast");
  $$("#steps ~ .review button").forEach(holdBriefly); // the last task's button was in the same place
  scrollToStart();
  keepListening();
}
