// Defines the two sources of pages: the server of `burr-otel ui`, and the contents of a report.
// Both have the same members, which `navigation.js` uses:
//
//   address         the address of the current page
//   owns(href)      whether a link leads to one of this source's pages
//   load(address)   the page, as { title, regions, values }. Its regions are the children of #page.

/** Return an address as a URL object. Only its path and its query mean anything. */
const parseAddress = (address) => new URL(address.replace(/^#/, ""), "http://localhost");

class Server {
  isLive = true;
  wasTokenRefused = false;

  constructor() {
    // The token is a cookie by now. It must not stay in an address that someone may copy.
    const url = new URL(location);
    if (url.searchParams.has("token")) {
      url.searchParams.delete("token");
      history.replaceState(null, "", url);
    }
  }

  get address() {
    return location.pathname + location.search;
  }

  owns(href) {
    return href.startsWith("/");
  }

  async load(address) {
    const html = await this.fetchText(address);
    return this.readPage(new DOMParser().parseFromString(html, "text/html"));
  }

  /** Return the page in an HTML document. Its `version` changes whenever the traces do. */
  readPage(htmlDocument) {
    return {
      title: htmlDocument.title,
      navigation: htmlDocument.querySelector("#bar nav"),
      regions: [...htmlDocument.getElementById("page").children],
      values: new PackedValues(htmlDocument.getElementById("values").textContent),
      version: htmlDocument.querySelector("meta[name=traces-version]").content,
    };
  }

  async fetchText(address) {
    const response = await fetch(address);
    this.wasTokenRefused = response.status === 403;
    if (this.wasTokenRefused) throw new Error("The token was refused.");
    return response.text();
  }

  /** The likely reason why the last request failed. Each start of the viewer has a new token. */
  get failureMessage() {
    if (this.wasTokenRefused) return "The viewer was restarted. Open the address that it printed";
    return "The viewer is not running";
  }
}

/** The pages that `report.py` packed. Each is stored as its title and the number of its part. */
class Report {
  isLive = false;

  constructor(contentsJson) {
    const { start, pages, notFoundPage, leftOutApps } = JSON.parse(contentsJson);
    this.start = start;
    this.notFoundPage = notFoundPage;
    this.leftOutApps = new Map(leftOutApps);
    this.pages = new Map();
    for (const [address, ...page] of pages) this.pages.set(pageKey(parseAddress(address)), page);
    this.values = new PackedValues(document.getElementById("values").textContent);
  }

  get address() {
    return location.hash.slice(1) || this.start;
  }

  owns(href) {
    return href.startsWith("#/");
  }

  async load(address) {
    const url = parseAddress(address);
    const exactPage = this.pages.get(pageKey(url));
    const [title, partNumber] = exactPage ?? this.substituteFor(url);
    const content = this.buildPart(partNumber);
    if (!exactPage) content.querySelector("[data-if-substitute]")?.removeAttribute("hidden");
    return { title: `${title} · burr-otel`, regions: [...content.children], values: this.values };
  }

  /** Return the nearest page to one that the report lacks, or a page that says it is missing. */
  substituteFor(url) {
    const query = url.searchParams;
    if (url.pathname === "/blame") {
      // A report has a blame page only for each top-level key.
      query.set("key", `/${query.get("key")?.split("/")[1]}`);
    } else if (url.pathname === "/compare") {
      // A report has each pair of branches in one order only.
      url.search = new URLSearchParams({ app: query.get("other"), other: query.get("app") });
    }
    return (
      this.pages.get(pageKey(url)) ?? this.leftOutApps.get(query.get("app")) ?? this.notFoundPage
    );
  }

  /** Return a copy of a part, with the parts that it refers to filled in. */
  buildPart(number) {
    const copy = document.importNode(document.getElementById(`part-${number}`).content, true);
    for (const placeholder of copy.querySelectorAll("template[data-part]")) {
      placeholder.replaceWith(this.buildPart(placeholder.dataset.part));
    }
    return copy;
  }
}

/** Return a key that is equal for all addresses of a page. `upto` only says where to scroll. */
function pageKey({ pathname, searchParams }) {
  const parameters = [...searchParams].filter(([name]) => name !== "upto");
  return JSON.stringify([pathname, ...parameters.sort()]);
}
