// Shows the outcome of the reader's choice, which is kept in the address. Only time and money are multiplied here.
"use strict";

function explore(panel) {
  const { choices, outcomes, command } = JSON.parse(panel.querySelector("script").textContent);
  const controls = Object.fromEntries([...panel.querySelectorAll("[name]")].map((each) => [each.name, each]));
  const digits = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
  const usd = (value) => "$" + (value >= 100 ? Math.round(value).toLocaleString("en") : value >= 1 ? value.toFixed(2) : digits(value));
  const time = (hours) => (hours >= 48 ? `${digits(hours / 24)} d` : hours >= 1 ? `${digits(hours)} h` : `${digits(hours * 60)} min`);
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const amount = (name) => (controls[name].valueAsNumber > 0 ? controls[name].valueAsNumber : null);

  function texts(outcome) {
    const price = amount("price") ?? outcome.usd_per_gpu_hour;
    const hours = amount("work") ? outcome.hours.map((each) => each * amount("work")) : [];
    const costs = price ? hours.map((each) => each * outcome.billed_gpus * price) : [];
    const range = ([, low, high], spell) => (low < high ? `likely ${spell(low)} to ${spell(high)}` : "");
    const basis = price ? `${outcome.billed_gpus?.toLocaleString("en")} GPUs at ${usd(price)} an hour` : "";
    const flags = choices.flatMap(({ name, flag }) => (controls[name].value ? [flag, controls[name].value] : []));
    const quote = amount("price") && outcome.gpu ? ["--price", `${outcome.gpu}=${price}`] : [];
    return {
      ...outcome,
      time: hours.length ? time(hours[0]) : "-",
      times: range(hours, time),
      cost: costs.length ? usd(costs[0]) : "-",
      costs: costs.length ? [range(costs, usd), basis].filter(Boolean).join("; ") : hours.length ? "type a price" : "",
      cautions: outcome.cautions.join(" "),
      command: [...command, ...flags, ...quote].map(quoted).join(" "),
    };
  }

  function part(tag, colour, text, share) {
    const element = Object.assign(document.createElement(tag), { textContent: text });
    element.style.cssText = `--tone: var(--${colour}); flex-grow: ${share}`;
    return element;
  }

  function show() {
    const outcome = outcomes[choices.reduce((at, { name, values }) => at * values.length + controls[name].selectedIndex, 0)];
    const shown = texts(outcome);
    for (const place of panel.querySelectorAll("[data-show]")) place.textContent = shown[place.dataset.show];
    panel.querySelector(".tiles").hidden = !outcome.step;
    panel.querySelector(".split").replaceChildren(...outcome.parts.map(([, colour, share]) => part("i", colour, "", share)));
    panel.querySelector(".key").replaceChildren(...outcome.parts.map(([name, colour, , text]) => part("li", colour, `${name}: ${text}`, 0)));
    controls.price.placeholder = outcome.usd_per_gpu_hour ?? "unknown";
  }

  for (const [name, value] of new URLSearchParams(location.search)) {
    const control = Object.hasOwn(controls, name) && controls[name];
    if (control && (!control.options || [...control.options].some((option) => option.value === value))) control.value = value;
  }
  panel.addEventListener("input", (event) => {
    if (event.target.name === "gpu") controls.price.value = ""; // A price is for one type.
    show();
    const chosen = new URLSearchParams(Object.values(controls).map((control) => [control.name, control.value]));
    history.replaceState(null, "", `?${chosen}${location.hash}`);
  });
  show();
}

document.querySelectorAll(".explorer").forEach(explore);
