const element = id => document.getElementById(id);

function say(text, alarm = false) {
  element("message").textContent = text;
  element("message").className = alarm ? "alarm" : "note";
}

async function ask(path, accept, options = {}) {
  const token = element("token").value.trim();
  const refuse = () => {
    element("access").hidden = false;
    return new Error(token ? "That token is wrong." : "This service needs its token.");
  };
  if (/[^ -~]/.test(token)) throw refuse();  // no header can carry it
  const headers = {Accept: accept, ...(token && {Authorization: `Bearer ${token}`})};
  const answer = await fetch(path, {...options, headers}).catch(() => { throw new Error("The service does not answer."); });
  if (answer.status === 401) throw refuse();
  if (answer.ok) return answer;
  throw new Error((await answer.json().catch(() => ({}))).detail || `The service answers ${answer.status}.`);
}
