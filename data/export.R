# Writes the CSV files and catalogue.json of this folder. From the checkout: Rscript data/export.R
# Needs lme4, nlme, ordinal, glmmTMB, mmrm and jsonlite.
titles <- list(
  lme4 = c(
    sleepstudy = "Reaction times over days of restricted sleep",
    Dyestuff = "Dyestuff yield from six batches",
    Dyestuff2 = "Constructed yields with little variation between batches",
    Penicillin = "Penicillin samples assayed on plates",
    Pastes = "Paste strength by cask within batch",
    cake = "Breaking angle of cakes by recipe and temperature",
    cbpp = "Bovine pleuropneumonia cases by herd and period",
    VerbAgg = "Answers to a questionnaire on verbal aggression",
    grouseticks = "Ticks counted on red grouse chicks",
    InstEval = "Students' ratings of lectures at ETH Zurich",
    toenail = "Trial of two treatments for toenail infection",
    Arabidopsis = "Fruits of Arabidopsis under fertiliser and clipping"
  ),
  nlme = c(
    Orthodont = "Growth of a skull distance in children",
    Machines = "Productivity of workers on three machines",
    Oats = "Split-plot trial of oat varieties and nitrogen"
  ),
  datasets = c(
    Orange = "Growth of five orange trees",
    Theoph = "Theophylline in the blood after an oral dose",
    Loblolly = "Growth of loblolly pines from 14 seed sources"
  ),
  ordinal = c(
    wine = "Nine judges' ratings of the bitterness of wine",
    soup = "Consumers' sureness that a soup is not the reference"
  ),
  glmmTMB = c(Salamanders = "Salamanders counted in streams with and without mining"),
  mmrm = c(fev_data = "Simulated lung function at four visits of a two-arm trial")
)

export <- function(name, package) {
  frame <- as.data.frame(getExportedValue(package, name))
  file <- paste0(name, if (nrow(frame) > 5000) ".csv.gz" else ".csv")
  path <- file.path("data", file)
  # Unquoted to keep the files small, which is safe only while no value holds a comma or a quote.
  stopifnot(!any(grepl('[,"]', as.matrix(frame))))
  target <- if (endsWith(file, ".gz")) gzfile(path, compression = 9) else path
  write.csv(frame, target, row.names = FALSE, quote = FALSE, na = "")
  factors <- lapply(Filter(is.factor, frame), function(f) list(levels = I(levels(f)), ordered = is.ordered(f)))
  entry <- list(
    title = titles[[package]][[name]], source = paste("R package", package),
    rows = nrow(frame), file = file, factors = factors
  )
  sprintf('"%s":%s', name, jsonlite::toJSON(entry, auto_unbox = TRUE))
}

# One line per data set: compact, and a change shows in a diff.
entries <- unlist(lapply(names(titles), function(package) lapply(names(titles[[package]]), export, package)))
writeLines(c("{", paste(entries, collapse = ",\n"), "}"), "data/catalogue.json")
