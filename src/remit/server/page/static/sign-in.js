// The token stays in this tab and goes out as a header. With no cookie, no other site can use it.
(() => {
  "use strict";
  const problem = document.getElementById("problem");

  async function signIn(token) {
    try {
      const answer = await fetch("./", { headers: { Authorization: `Bearer ${token}` } });
      if (answer.status === 401) {
        sessionStorage.removeItem("remit-token");
        throw new Error("That token is not valid.");
      }
      if (!answer.ok) throw new Error((await answer.json()).error.message);
      const page = await answer.text();
      sessionStorage.setItem("remit-token", token);
      document.open();
      document.write(page);
      document.close();
    } catch (error) {
      problem.textContent = error instanceof TypeError ? "Cannot reach the server." : error.message;
    }
  }

  document.getElementById("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    signIn(document.getElementById("token").value.trim());
  });
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked) history.replaceState(null, "", location.pathname);
  const known = linked || sessionStorage.getItem("remit-token");
  if (known) signIn(known);
})();
