// An OpenID provider, with its own forms for signing in. A login is NAME or NAME:GROUP:GROUP.
// Usage: oidc_provider.js NODE_MODULES PORT REDIRECT_URI...
import { pathToFileURL } from "node:url";

const [modules, port, ...redirects] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(`${modules}/oidc-provider/lib/index.js`).href);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    { client_id: "airlock", token_endpoint_auth_method: "none", redirect_uris: redirects },
    { client_id: "confidential", client_secret: "s3cret &+%", redirect_uris: redirects },
  ],
  claims: { email: ["email", "email_verified"], groups: ["groups"], profile: ["name"] },
  findAccount(context, login) {
    const [name, ...groups] = login.split(":");
    return { accountId: login, claims: () => ({ sub: login, email: `${name}@example.com`, email_verified: true, groups }) };
  },
});
// Its forms would fetch a font from the internet.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});
provider.listen(Number(port), "127.0.0.1");
