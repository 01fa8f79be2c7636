// A browser opens an address without the key. This asks again with the key, and puts that page in this one's place.
// It blocks the parser meanwhile, so the page loads as any other: no empty frame shows, and scrolling is restored.

"use strict";

{
  const given = document.currentScript.dataset.key;
  if (given) {
    localStorage.setItem("slipway-key", given);
    history.replaceState(null, "", "/");
  }

  const request = new XMLHttpRequest();
  request.open("GET", location.href, false);
  // Without the header, the answer would be this script again.
  request.setRequestHeader("X-Slipway-Key", localStorage.getItem("slipway-key") ?? "none");
  let page = "<p>The dashboard did not answer with a page. Reload to try again.</p>";
  try {
    request.send();
    // Only the dashboard's own pages are markup. A log must never be taken for it.
    if (request.getResponseHeader("Content-Type")?.startsWith("text/html")) page = request.responseText;
  } finally {
    document.write(page);
  }
}
