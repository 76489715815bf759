// What Python put into the page.

export const DATA = JSON.parse(document.querySelector("#data").textContent);
