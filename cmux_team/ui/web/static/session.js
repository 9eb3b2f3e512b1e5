// Keeps the token, and loads the page with it. Unlike a cookie, local storage belongs to one port.

export function request(url, options = {}, token = localStorage.getItem("token") ?? "") {
  return fetch(url, { ...options, headers: { "X-Team-Token": encodeURIComponent(token) } });
}

export async function parsePage(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Any site can link here with a wrong token, which must not take the place of the right one.
async function takeToken() {
  const url = new URL(location.href);
  const token = url.searchParams.get("token");
  if (!token) return;
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
  const response = await request(url, { method: "HEAD" }, token);
  if (response.status !== 401) localStorage.setItem("token", token);
}

// The browser tried this while the page was still empty.
export function scrollToStart() {
  const key = () => `scroll ${location.href}`;
  const isReturn = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
  const target = document.getElementById(location.hash.slice(1)) ?? document.querySelector("[data-start]");
  if (isReturn && sessionStorage.getItem(key())) scrollTo(0, Number(sessionStorage.getItem(key())));
  else target?.scrollIntoView({ block: location.hash ? "start" : "center", inline: "center" });
  addEventListener("pagehide", () => sessionStorage.setItem(key(), scrollY));
}

// False if it got an error page.
export async function loadPage() {
  await takeToken();
  const response = await request(location.href);
  const page = await parsePage(response);
  document.title = page.title;
  document.body = page.body;
  return response.ok;
}
