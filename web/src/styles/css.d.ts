// Style sheets are imported only for the bundler to find.
declare module "*.css";
