// The whole image at its full size: the wheel, + and - enlarge it, and dragging or the arrow keys move it.
const zoomArea = byId("zoom-area");
const zoomImage = byId("zoom-image");
const MOST_ZOOM = 64;
let zoomFactor = 1;

async function openZoom(picture) {
  zoomImage.src = addressOf(picture, "full");
  try {
    await zoomImage.decode();
  } catch {
    return say("This image can't be shown. Its file has changed or is gone.", true);
  }
  byId("zoom").showModal();
  zoomBy(1 / zoomFactor);
}

// The point under (x, y) stays where it is.
function zoomBy(factor, x = innerWidth / 2, y = innerHeight / 2) {
  const before = zoomImage.getBoundingClientRect();
  const fitting = Math.min(zoomArea.offsetWidth / zoomImage.naturalWidth, zoomArea.offsetHeight / zoomImage.naturalHeight);
  zoomFactor = Math.min(MOST_ZOOM, Math.max(1, zoomFactor * factor));
  zoomImage.width = Math.floor(zoomImage.naturalWidth * fitting * zoomFactor);
  const after = zoomImage.getBoundingClientRect();
  zoomArea.scrollBy(
    after.left + ((x - before.left) / before.width) * after.width - x,
    after.top + ((y - before.top) / before.height) * after.height - y,
  );
}

byId("zoom-in").onclick = () => zoomBy(2);
byId("zoom-out").onclick = () => zoomBy(1 / 2);
byId("zoom-close").onclick = () => byId("zoom").close();
zoomArea.ondblclick = (event) => zoomBy(2, event.clientX, event.clientY);
zoomArea.onpointermove = (event) => {
  if (event.pointerType === "mouse" && event.buttons) zoomArea.scrollBy(-event.movementX, -event.movementY);
};
zoomArea.onwheel = (event) => {
  event.preventDefault();
  zoomBy(Math.exp(-event.deltaY / 400), event.clientX, event.clientY);
};
const zoomKeys = { "+": () => zoomBy(2), "=": () => zoomBy(2), "-": () => zoomBy(1 / 2), z: () => byId("zoom").close() };
