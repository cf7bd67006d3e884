// The start of every page: no script can run in it, and it loads nothing.
#pragma once

#include <string_view>

namespace rocemu::report {

inline constexpr std::string_view kPageHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5d6879; --line: #dde2ea; --paper: #fff; --tint: #fff3c9;
        --blue: #1f66c1; --green: #1a8a5c; --orange: #c96a00; --red: #cf222e }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e2e7ef; --faint: #9aa5b5; --line: #303846; --paper: #141820; --tint: #4a3f14;
          --blue: #6aa9f5; --green: #4cc593; --orange: #f0a040; --red: #ff6b72 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1040px;
       margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 0 4px } h2 { font-size: 19px; margin: 28px 0 6px } h3 { font-size: 15px; margin: 18px 0 4px }
p { margin: 4px 0 } p, th, .faint { color: var(--faint) } a { color: var(--blue) }
.finding { border-top: 1px solid var(--line); padding: 6px 0 } .finding:target { background: var(--tint) }
summary { cursor: pointer } div.finding { padding-left: 16px }
b { display: inline-block; width: 72px; font-size: 13px }
th { text-align: left; font-weight: normal; vertical-align: top; width: 110px }
.request { color: var(--blue) } .response { color: var(--green) } .again, .event { color: var(--orange) }
.nak, .damaged, .violation, .damage { color: var(--red) } .note { color: var(--faint) }
svg { display: block; width: 100%; margin-top: 8px }
text { font-size: 13px; fill: currentColor } .middle { text-anchor: middle } .end { text-anchor: end } .heading { font-weight: 600 }
.grid { stroke: var(--line) } .pole { stroke: var(--faint); stroke-width: 2 }
.mark, .arrow { stroke: currentColor; fill: none; stroke-width: 1.6; stroke-linecap: round }
.mark.request { stroke-width: 5 } .mark.nak { stroke-width: 2 } .arrow.damaged { stroke-dasharray: 4 4 }
.bar, .flag { fill: currentColor } .chosen { fill: var(--tint) } .related { fill: var(--line); opacity: .5 }
</style>
)";

}  // namespace rocemu::report
