// Shared by the report and by the page of `memeagent serve`. Nothing here parses markup:
// outside text only ever becomes a text node.
"use strict";

const byId = (id) => document.getElementById(id);

/** `el("p.soft", "text", child)`. A child that is null, undefined, false or "" is left out. */
function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** A link if the address is http or https, and otherwise only the text. */
function link(text, url) {
  if (!/^https?:\/\//i.test(url ?? "")) return el("span", text);
  return Object.assign(el("a", text), { href: url, target: "_blank", rel: "noopener noreferrer" });
}

/** An outline for a `.framed` picture. A box's edges are shares of the picture's sides. */
function outline([left, top, right, bottom], label) {
  const node = el("div.box", el("span", label));
  const sides = { left, top, width: right - left, height: bottom - top };
  for (const [name, share] of Object.entries(sides)) node.style[name] = `${100 * share}%`;
  return node;
}

/** What lies inside a box, drawn from the whole picture so that no crop has to be stored. */
function cutout({ url, width, height }, [left, top, right, bottom], tallest) {
  const svg = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  const [wide, high] = [(right - left) * width, (bottom - top) * height];
  const node = svg("svg", {
    class: "cutout",
    role: "img",
    "aria-label": "The cropped region",
    viewBox: `${left * width} ${top * height} ${wide} ${high}`,
    width: Math.min(360, (tallest * wide) / high),
  });
  node.append(svg("image", { href: url, width, height }));
  return node;
}
