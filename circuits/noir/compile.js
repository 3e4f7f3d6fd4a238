// Compiles the circuits into compiled/, or into the folder given as the argument.
// With `--weakened PACKAGE...`, compiles each of those folders to PACKAGE.acir.gz instead, whatever the warnings.

import { writeFile } from "node:fs/promises";
import { Buffer } from "node:buffer";
import path from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

import { compile, createFileManager } from "@noir-lang/noir_wasm";

/**
 * @param {string} folder
 * @param {string} output receives the circuit's ACIR, gzipped
 * @param {boolean} allowWarnings
 */
async function compileTo(folder, output, allowWarnings) {
  const quiet = () => {};
  const { program, warnings } = await compile(createFileManager(folder), undefined, quiet, quiet);
  // The compiler only warns of a hint that nothing constrains.
  if (warnings.length > 0 && !allowWarnings) {
    throw new Error(`${folder}: ${JSON.stringify(warnings)}`);
  }
  await writeFile(output, Buffer.from(program.bytecode, "base64"));
}

const root = path.dirname(fileURLToPath(import.meta.url));
const [first = path.join(root, "compiled"), ...packages] = process.argv.slice(2);

if (first === "--weakened") {
  for (const folder of packages) {
    await compileTo(path.resolve(folder), `${folder}.acir.gz`, true);
  }
} else {
  for (const name of ["attestation", "merge"]) {
    await compileTo(path.join(root, name), path.join(first, `${name}.acir.gz`), false);
  }
}
