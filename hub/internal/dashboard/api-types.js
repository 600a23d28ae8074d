// Writes api.d.ts from the OpenAPI document, so that the type check fails when the dashboard and the protos disagree.
import { readFileSync, writeFileSync } from "node:fs";

const { definitions } = JSON.parse(readFileSync("openapi.swagger.json", "utf8"));
const nameOf = (reference) => reference.split("/").pop();

// The gateway leaves out only messages and timestamps that are not set.
const optional = (schema) => schema.format === "date-time" || (schema.$ref && !definitions[nameOf(schema.$ref)].enum);

function typeOf(schema) {
  if (schema.$ref) return nameOf(schema.$ref);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.items) return `${typeOf(schema.items)}[]`;
  if (schema.additionalProperties) return `Record<string, ${typeOf(schema.additionalProperties)}>`;
  if (!schema.properties) return { integer: "number", object: "object" }[schema.type] ?? schema.type ?? "unknown";
  const fields = Object.entries(schema.properties).map(([name, field]) => `"${name}"${optional(field) ? "?" : ""}: ${typeOf(field)}`);
  return `{ ${fields.join("; ")} }`;
}

const types = Object.entries(definitions).map(([name, schema]) => `  type ${name} = ${typeOf(schema)};\n`);
writeFileSync("api.d.ts", `declare namespace API {\n${types.join("")}}\n`);
