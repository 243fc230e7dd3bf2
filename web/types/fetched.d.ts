// The build puts these beside the console's own files.

declare module "*/xterm.mjs" {
  export * from "@xterm/xterm";
}

declare module "*/addon-fit.mjs" {
  export * from "@xterm/addon-fit";
}
