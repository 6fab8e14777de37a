// MODEL FEEDS.bin TYPE SHAPE OUTPUT.bin. Prints the shape of one run's output.
const fs = require("node:fs");
const ort = require("onnxruntime-web");

async function main(model, feeds, type, shape, output) {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(model), { executionProviders: ["wasm"] });
  const [runs, ...dims] = JSON.parse(shape);
  const bytes = new Uint8Array(fs.readFileSync(feeds));
  const values = type === "uint8" ? bytes : new Float32Array(bytes.buffer);
  const length = values.length / runs;
  let result;
  for (let run = 0; run < runs; run++) {
    const images = new ort.Tensor(type, values.slice(run * length, (run + 1) * length), dims);
    result = (await session.run({ images })).output0;
    fs.appendFileSync(output, result.data);
  }
  console.log(JSON.stringify(result.dims));
}

main(...process.argv.slice(2));
