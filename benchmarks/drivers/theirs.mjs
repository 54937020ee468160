// One case, through Sandcastle's library. Prints how many runs failed.
import { claudeCode, run } from "@ai-hero/sandcastle";

const { image, prompt, iterations, runs } = JSON.parse(process.argv[2]);
const sandbox = image
  ? (await import("@ai-hero/sandcastle/sandboxes/docker")).docker({ imageName: image })
  : (await import("@ai-hero/sandcastle/sandboxes/no-sandbox")).noSandbox();

const one = (number) =>
  run({
    agent: claudeCode("any", { captureSessions: false }),
    sandbox,
    prompt,
    branchStrategy: { type: "branch", branch: `agent/${number}` },
    maxIterations: iterations,
  });

const ended = await Promise.allSettled(Array.from({ length: runs }, (_, number) => one(number)));
console.log(ended.filter(({ value }) => value?.iterations.length !== iterations).length);
