# JSON with one case to a line, so that a changed case shows as one changed line.
write_cases <- function(path, sections) {
  json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = I(10), null = "null", na = "null")
  section <- function(x) {
    if (is.null(names(x))) paste0("[\n", paste(sapply(x, json), collapse = ",\n"), "\n]") else json(x)
  }
  sections <- c(list(made_with = list(R = format(getRversion()), lme4 = format(packageVersion("lme4")))), sections)
  writeLines(c("{", paste0("\"", names(sections), "\": ", sapply(sections, section), collapse = ",\n"), "}"), path)
}
