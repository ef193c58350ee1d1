# Reading a job and timing it, as timing.py does for the Python packages.

read_data <- function(job) {
  classes <- if (length(job$factors)) sapply(job$factors, function(f) "character") else NA
  data <- read.csv(job$csv, colClasses = classes, na.strings = "")
  if (job$form == "pandas") {
    for (name in names(job$factors)) data[[name]] <- factor(data[[name]], job$factors[[name]]$levels)
  }
  data
}

peak_mb <- function() {
  if (!file.exists("/proc/self/status")) return(NA)
  line <- grep("^VmHWM", readLines("/proc/self/status"), value = TRUE)
  as.numeric(gsub("[^0-9]", "", line)) * 1024 / 1e6
}

timed <- function(call, rule) {
  call()
  seconds <- numeric()
  repeat {
    start <- Sys.time() # finer than proc.time()'s millisecond
    criterion <- call()
    seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
    enough <- length(seconds) >= rule$least && sum(seconds) >= rule$seconds
    if (enough || length(seconds) >= rule$most || sum(seconds) >= rule$patience) break
  }
  list(seconds = median(seconds), repeats = length(seconds), criterion = criterion, peak_mb = peak_mb())
}
