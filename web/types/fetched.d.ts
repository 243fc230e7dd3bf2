// The build puts these beside the console's own files.

declare module "*/xterm.mjs" {
  export * from "@xterm/xterm";
}

declare module "*/addon-fit.mjs" {
  export * from "@xterm/addon-fit";
}

declare module "*/addon-unicode11.mjs" {
  export * from "@xterm/addon-unicode11";
}
