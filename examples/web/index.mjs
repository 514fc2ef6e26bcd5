// Times the kernels that `make example-web` builds, with and without WebAssembly SIMD.
import { readFileSync } from "node:fs";

const CASES = [["softmax", 1536, 128], ["softmax", 64, 1000], ["sum", 512, 768], ["layer_norm", 512, 768]];

// The modules import nothing, so a page needs only WebAssembly.instantiateStreaming(fetch(...)).
async function load(build) {
  const { instance } = await WebAssembly.instantiate(readFileSync(`${process.argv[2]}/${build}.wasm`));
  return instance.exports;
}

function prepare(kernels, op, rows, length) {
  const [x, out] = [0, 1].map(() => kernels.malloc(4 * rows * length));
  const floats = (at) => new Float32Array(kernels.memory.buffer, at, rows * length);
  floats(x).set(floats(x).map((_, i) => 3 * Math.sin(i)));
  const weights = op === "layer_norm" ? [x, x, 1e-5] : [];
  const run = () => {
    const status = kernels[`af_${op}_f32`](rows, length, 1, x, ...weights, out, 0);
    if (status !== 0) throw new Error(`${op} returned ${status}`);
  };
  return { run, result: () => floats(out).subarray(0, op === "sum" ? rows : undefined), best: Infinity };
}

const builds = [await load("scalar"), await load("simd")];
console.log("microseconds".padEnd(22), "  scalar", "    SIMD");
for (const [op, rows, length] of CASES) {
  const [scalar, simd] = builds.map((kernels) => prepare(kernels, op, rows, length));
  for (let round = 0; round < 200; round++) {
    for (const each of [scalar, simd]) {
      const start = performance.now();
      each.run();
      each.best = Math.min(each.best, (performance.now() - start) * 1000);
    }
  }
  const wanted = scalar.result();
  if (!simd.result().every((got, i) => Math.abs(got - wanted[i]) <= 1e-4)) throw new Error(`${op} differs`);
  const times = [scalar, simd].map(({ best }) => best.toFixed(0).padStart(8));
  console.log(`${op} ${rows}x${length}`.padEnd(22), ...times, `  ${(scalar.best / simd.best).toFixed(1)}x`);
}
console.log("The two builds agree.");
