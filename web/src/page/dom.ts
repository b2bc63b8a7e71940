/** Builds elements. A string child always becomes text, so that no name from a bundle or a file is read as markup. */

type Tag = keyof HTMLElementTagNameMap;

export function create<T extends Tag>(
  tag: T,
  properties: Partial<HTMLElementTagNameMap[T]> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[T] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Returns an element that the page's HTML has. */
export function find<T extends HTMLElement = HTMLElement>(selector: string): T {
  return document.querySelector<T>(selector)!;
}

export function createButton(label: string, onClick: () => void): HTMLButtonElement {
  return create("button", { type: "button", className: "quiet", onclick: onClick }, label);
}
