#include "cli/command.h"

void nccl_gate::cli::AddTuneCommand(CLI::App&, int&) {}
