"""The web page of a program. `built/` has the JavaScript that `npm run build` makes of the sources in web/."""
