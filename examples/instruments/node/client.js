// A gRPC client made from the .proto alone: npm install && node client.js [HOST:PORT]
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const beside = (path) => fileURLToPath(new URL(path, import.meta.url));
const proto = loader.loadSync(beside("../../../proto/tiebreak/v1/tiebreak.proto"), { defaults: true });
const { TiebreakService } = grpc.loadPackageDefinition(proto).tiebreak.v1;
// Otherwise even a call to localhost would go to the proxy that http_proxy names.
const direct = { "grpc.enable_http_proxy": 0 };
const client = new TiebreakService(process.argv[2] ?? "localhost:50051", grpc.credentials.createInsecure(), direct);
const call = (method, request) => promisify(client[method]).call(client, request);

// Stands in for the instrument.
const measure = (voltage) => 25 * voltage ** 0.6;

const name = "lamp-node";
await call("openSession", { name, spec: readFileSync(beside("../lamp.toml"), "utf8") });
let { step } = await call("suggest", { name });
while (!step.done) {
  // A number travels as a list of one, so that a missing number cannot pass for 0.
  const [voltage] = step.design.find((value) => value.name === "voltage").number;
  const responses = [{ name: "current", number: [measure(voltage)] }];
  ({ step } = await call("observe", { name, design: step.design, responses, requestId: randomUUID() }));
}
console.log(`${step.reason}: ${step.message}`);
client.close();
