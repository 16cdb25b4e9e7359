// Groups of thumbnails, strangest first. Only so many are laid out at a time, so that thousands stay quick.
const GROUPS = 25;
const CARDS = 8;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export class Gallery {
  constructor(root, state, select) {
    Object.assign(this, { root, state, select, groups: GROUPS, opened: new Map(), cards: new Map() });
  }

  draw(reveal) {
    const { groups, selected } = this.state;
    const place = groups.findIndex((group) => group.includes(selected));
    const first = place >= this.groups + GROUPS ? place - 2 : 0; // far down the list, show a window round it
    if (!first) this.groups = Math.max(this.groups, place + 1);
    const shown = groups.slice(first, first + this.groups);
    const rest = groups.length - first - shown.length;
    const scroll = this.root.scrollTop;
    this.root.replaceChildren(
      ...(first ? [this.button("Back to the strangest", () => this.select(groups[0][0]))] : []),
      ...shown.map((group) => this.section(group)),
      ...(rest > 0 ? [this.button(`${rest} more groups`, () => (this.groups += GROUPS))] : []),
    );
    this.root.scrollTop = scroll;
    if (reveal) this.cards.get(selected)?.scrollIntoView({ block: "nearest" });
  }

  section(group) {
    const number = group[0].group;
    const count = this.opened.get(number) ?? CARDS;
    const shown = group.filter((finding, place) => place < count || finding === this.state.selected);
    const names = [...new Set(group.map(({ label }) => label).filter(Boolean))].join(", ");
    const note = element("small", {}, `${group.length} finding${group.length > 1 ? "s" : ""}`);
    return element(
      "section",
      {},
      element("h2", {}, `Group ${number}${names && `: ${names}`}`, note),
      element("div", { className: "cards" }, ...shown.map((finding) => this.card(finding))),
      group.length > shown.length ? this.button(`${group.length - shown.length} more`, () => this.opened.set(number, count + 40)) : "",
    );
  }

  card(finding) {
    if (!this.cards.has(finding)) {
      const image = element("img", { loading: "lazy", alt: `Finding ${finding.id}`, src: `thumbnail/${finding.id}` });
      this.cards.set(finding, element("button", { onclick: () => this.select(finding) }, image, element("span")));
    }
    const card = this.cards.get(finding);
    const decision = finding.label === "dismissed" ? "dismissed" : finding.label && "named";
    card.className = `card ${decision} ${finding === this.state.selected ? "selected" : ""}`;
    card.lastChild.textContent = finding.label || `score ${finding.score.toFixed(1)}`;
    return card;
  }

  button(text, action) {
    const onclick = () => {
      action();
      this.draw(false);
    };
    return element("button", { className: "more", onclick }, text);
  }
}
