// Preloaded into Node programs so that whatever they serve stays on this machine.
// Passing a host to listen() would make it asynchronous, which some of them do not expect.
const { Server } = require("node:net");
const bind = Server.prototype._listen2;
Server.prototype._listen2 = function (address, port, family, ...rest) {
  if (family === -1) return bind.call(this, address, port, family, ...rest); // a socket file
  return bind.call(this, "127.0.0.1", port, 4, ...rest);
};
