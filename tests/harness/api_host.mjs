// A web API that repeats a request's Authorization header in many ways. It speaks HTTP/1.1, HTTP/2 and WebSocket.
// Arguments: the folder with the certificates, and the file to which it adds each request.

import { createHash } from "node:crypto";
import { appendFileSync, readFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import { once } from "node:events";
import zlib from "node:zlib";

const [folder, log] = process.argv.slice(2);
const identity = (name) => ({ key: readFileSync(`${folder}/${name}.key`), cert: readFileSync(`${folder}/${name}.pem`) });
const record = ({ url, httpVersion, headers }) => appendFileSync(log, JSON.stringify({ url, httpVersion, headers }) + "\n");
const written = (stream, bytes) => new Promise((done) => stream.write(bytes, () => setTimeout(done, 1)));

let lastLogin = "";
let goOn = () => {};

async function answer(request, response) {
  record(request);
  const login = request.headers.authorization ?? "";
  const { pathname, searchParams } = new URL(request.url, "https://any");
  const text = `<${login}>`;
  switch (pathname) {
    case "/remember":
      lastLogin = login;
      return response.end();
    case "/recall":
      return response.end(lastLogin);
    case "/head":
      if (request.httpVersion === "1.1") response.statusMessage = login;
      response.setHeader("X-Login", login);
      response.setHeader("Trailer", "X-Late");
      response.write("body");
      response.addTrailers({ "X-Late": login });
      return response.end();
    case "/as-name":
      response.setHeader(`X-${login.split(" ")[1]}`, "1");
      return response.end();
    case "/spellings":
      return response.end(
        [encodeURIComponent(login), JSON.stringify(login), btoa(login), btoa(`x${login}`), btoa(`xy${login}`)].join("\n"),
      );
    case "/respelled":
      return response.end([login.toLowerCase(), login.toUpperCase(), login.replace("+", "\\u002B").replace('"', "\\u0022")].join("\n"));
    case "/trickle":
      for (const character of text) await written(response, character);
      return response.end();
    case "/cut":
      await written(response, text.slice(0, -3));
      return response.destroy(new Error("cut"));
    case "/large":
      return response.end(`${"x".repeat(16_381)}${text}`.repeat(100));
    case "/packed": {
      const [encoding, pack] = {
        gzip: ["gzip", (it) => Buffer.concat([zlib.gzipSync(it.slice(0, 20)), zlib.gzipSync(it.slice(20))])],
        deflate: ["deflate", zlib.deflateSync],
        raw: ["deflate", zlib.deflateRawSync],
        // One block that is stored as it is.
        zstd: ["zstd", (it) => Buffer.from([0x28, 0xb5, 0x2f, 0xfd, 0, 0x58, ...stored(it.length), ...Buffer.from(it)])],
        br: ["br", zlib.brotliCompressSync],
      }[searchParams.get("as")];
      response.setHeader("Content-Encoding", encoding);
      return response.end(pack(text + " ".repeat(100_000)));
    }
    case "/ranged": {
      const whole = "0123456789".repeat(20) + text + "0123456789".repeat(20);
      const [, from, to] = /^bytes=(\d*)-(\d*)/.exec(request.headers.range) ?? [];
      if (from === undefined) return response.end(whole);
      const first = from ? +from : Math.max(0, whole.length - to);
      const last = Math.min(from && to ? +to : Infinity, whole.length - 1);
      response.writeHead(206, { "Content-Range": `bytes ${first}-${last}/${whole.length}` });
      return response.end(whole.slice(first, last + 1));
    }
    case "/grpc":
      response.setHeader("Content-Type", "application/grpc");
      return response.end(text);
    case "/events": {
      // The second event waits until the client has said that it has the first.
      const heard = new Promise((resolve) => (goOn = resolve));
      let stream = response;
      if (searchParams.has("gzip")) {
        response.setHeader("Content-Encoding", "gzip");
        stream = zlib.createGzip({ flush: zlib.constants.Z_SYNC_FLUSH });
        stream.pipe(response);
      }
      stream.write(`data: ${login}\n\n`);
      await heard;
      return stream.end("data: done\n\n");
    }
    case "/go-on":
      goOn();
      return response.end();
    case "/redirect":
      response.writeHead(302, { Location: searchParams.get("to") });
      return response.end();
    case "/digest": {
      const hash = createHash("sha256");
      for await (const piece of request) hash.update(piece);
      return response.end(hash.digest("hex"));
    }
    case "/until-closed":
      // No length, and no goodbye in TLS.
      return request.socket.write(`HTTP/1.0 200 OK\r\n\r\n${text}`, () => request.socket.destroy());
    default:
      return response.end(text);
  }
}

function stored(length) {
  const header = (length << 3) | 1;
  return [header & 255, (header >> 8) & 255, header >> 16];
}

function frame(first, content) {
  const payload = Buffer.from(content);
  const header = Buffer.from([first, 127, 0, 0, 0, 0, 0, 0, 0, 0]);
  header.writeUInt32BE(payload.length, 6);
  return Buffer.concat([payload.length < 126 ? Buffer.from([first, payload.length]) : header, payload]);
}

async function talk(request, socket) {
  record(request);
  const login = request.headers.authorization;
  const key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const accept = createHash("sha1").update(key).digest("base64");
  socket.on("error", () => {});
  socket.write(`HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.write(frame(0x81, login));
  const [heard] = await once(socket, "data");
  const message = heard.subarray(6).map((byte, index) => byte ^ heard[2 + (index % 4)]);
  socket.write(frame(0x81, message));
  // In fragments with a ping between them, and then across the place where a long frame is divided.
  socket.write(Buffer.concat([frame(0x01, login.slice(0, 15)), frame(0x89, login), frame(0x80, login.slice(15))]));
  socket.write(frame(0x81, " ".repeat((256 << 10) - 15) + login));
  socket.write(frame(0x88, Buffer.concat([Buffer.from([0x0f, 0xa0]), Buffer.from(login)])));
  socket.on("data", (bytes) => bytes.includes(0x88) && socket.end());
}

const servers = {
  8443: http2.createSecureServer({ ...identity("site"), allowHTTP1: true }, answer),
  8444: https.createServer(identity("site"), answer).on("upgrade", talk),
  8445: https.createServer(identity("impostor"), answer),
  8080: http.createServer(answer),
  8081: http.createServer(answer),
};
await Promise.all(Object.entries(servers).map(([port, server]) => once(server.listen(+port, "0.0.0.0"), "listening")));
console.log("listening");
process.stdin.on("end", () => process.exit()).resume();
