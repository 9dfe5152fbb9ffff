// Prints what @asyncapi/parser holds against each file, and fails if it holds any error.
import { readFileSync } from "node:fs";
import { Parser } from "@asyncapi/parser";

for (const file of process.argv.slice(2)) {
  const { document, diagnostics } = await new Parser().parse(readFileSync(file, "utf8"));
  const errors = diagnostics.filter((d) => d.severity === 0);
  for (const d of errors) console.log(`${file}: ${d.path.join("/")}: ${d.message}`);
  if (!document || errors.length > 0) process.exitCode = 1;
  else console.log(`${document.operations().length} operations`);
}
