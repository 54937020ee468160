// The container's end of the relay, for an image with no Perl. frames.py has the protocol.
const net = require("net");
const [address, ...numbers] = process.argv.slice(1);
const [port, piece, window, most] = numbers.map(Number);
const open = new Map();
let input = Buffer.alloc(0);
let next = 1;
process.title = "sandreel-relay";

function emit(kind, id, body = Buffer.alloc(0)) {
  const head = Buffer.alloc(9, kind);
  head.writeUInt32BE(id, 1);
  head.writeUInt32BE(body.length, 5);
  process.stdout.write(Buffer.concat([head, body]));
}

function acknowledge(id, each, size) {
  if ((each.owed += size) < piece) return;
  const body = Buffer.alloc(4);
  body.writeUInt32BE(each.owed);
  each.owed = 0;
  emit("C", id, body);
}

function adopt(id, socket) {
  const each = { credit: window, owed: 0 };
  each.read = () => {
    while (each.credit >= piece) {
      const data = socket.read(Math.min(piece, socket.readableLength));
      if (!data) break;
      each.credit -= data.length;
      emit("D", id, data);
    }
  };
  each.write = (data) => socket.write(data, () => acknowledge(id, each, data.length));
  each.end = () => socket.end();
  each.close = () => socket.end(() => socket.destroy());
  open.set(id, each);
  socket.setNoDelay().on("readable", each.read).on("error", () => {});
  socket.on("end", () => emit("E", id)).on("close", () => open.delete(id) && emit("X", id));
}

function adoptDatagrams(id, host, service) {
  const socket = require("dgram").createSocket("udp4");
  const each = { credit: window, owed: 0, read() {}, end() {}, close: () => socket.close() };
  each.write = (data) => socket.send(data, service, host, () => acknowledge(id, each, data.length));
  open.set(id, each);
  socket.on("error", () => {}).on("message", (data) => {
    if (!data.length || each.credit < data.length) return;
    each.credit -= data.length;
    emit("D", id, data);
  });
}

function obey(kind, id, body) {
  const each = open.get(id);
  if (kind === "O") {
    const [protocol, host, service] = body.toString().split(" ");
    if (protocol === "udp") adoptDatagrams(id, host, Number(service));
    else adopt(id, net.connect({ host, port: Number(service), allowHalfOpen: true }));
  } else if (!each) return;
  else if (kind === "D") each.write(body);
  else if (kind === "E") each.end();
  else if (kind === "X") open.delete(id), each.close();
  else (each.credit += body.readUInt32BE(0)), each.read();
}

const server = net.createServer({ allowHalfOpen: true }, (socket) => {
  emit("O", (next += 2));
  adopt(next, socket);
});
server.maxConnections = most;
server.listen({ host: address, port, backlog: most }, () =>
  emit("L", server.address().port, Buffer.from(process.env.JAVA_TOOL_OPTIONS || "")),
);
process.stdin.on("end", () => process.exit()).on("data", (data) => {
  input = Buffer.concat([input, data]);
  for (let end; input.length >= 9 && input.length >= (end = 9 + input.readUInt32BE(5)); ) {
    obey(String.fromCharCode(input[0]), input.readUInt32BE(1), input.subarray(9, end));
    input = input.subarray(end);
  }
});
