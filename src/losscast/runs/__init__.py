"""Files and frames in, one validated `Runs` table out."""
