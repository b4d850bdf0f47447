#include "cli/command.h"

void nccl_gate::cli::AddExplainCommand(CLI::App&, int&) {}
