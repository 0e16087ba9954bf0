// Whole files, and where the program's own files are.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace sdpa {

// Throws InputError, naming the path and the cause. A file that is too large is not read.
std::string read_file(const std::filesystem::path& path, std::uintmax_t max_bytes);

// Replaces the file atomically: after a failure the old one is still whole.
void write_file(const std::filesystem::path& path, std::string_view bytes);

// These follow no link, since one may lead anywhere.
bool is_there(const std::filesystem::path& path);
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);
void remove_if_empty(const std::filesystem::path& folder);

// Text as part of a file's name: safe in any shell and file system, and distinct for distinct text.
std::string file_name_for(const std::string& text);

// Says that sdpa-bench did not write the file, and what to do.
std::string foreign_file_text(const std::filesystem::path& file);

// SHA-256, in hexadecimal.
std::string digest(std::string_view bytes);
std::string file_digest(const std::filesystem::path& path);

// $HOME without a slash at its end. Empty where that is no folder of the user's own.
std::string home_folder();
// With a leading "~/" as that folder, which is how reports write it.
std::string expand_home(const std::string& path);

// <prefix>/lib/sdpa-bench, where this process is <prefix>/bin/sdpa-bench.
std::filesystem::path library_folder();

}  // namespace sdpa
